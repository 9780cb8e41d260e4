sources += files(
  'chat.c',
  'completions.c',
  'dialect.c',
  'embeddings.c',
  'logprobs.c',
  'openai.c',
  'rerank.c',
)
