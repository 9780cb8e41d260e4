sources += files(
  'bert.c',
  'dense.c',
  'granite.c',
  'llama.c',
  'mistral.c',
  'mixtral.c',
  'phi3.c',
  'qwen2.c',
  'qwen3.c',
  'qwen3_5.c',
  'qwen3_moe.c',
  'smollm3.c',
)
