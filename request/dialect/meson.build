sources += files(
  'chat.c',
  'completions.c',
  'dialect.c',
  'embeddings.c',
  'logprobs.c',
  'messages.c',
  'openai.c',
  'parts.c',
  'rerank.c',
  'responses.c',
  'translation.c',
)
