sources += files(
  'dense.c',
  'granite.c',
  'llama.c',
  'mistral.c',
  'phi3.c',
  'qwen2.c',
  'qwen3.c',
  'smollm3.c',
)
