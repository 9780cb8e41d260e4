sources += files(
  'dense.c',
  'llama.c',
  'mistral.c',
  'qwen2.c',
  'qwen3.c',
  'rope_config.c',
)
