sources += files(
  'added_tokens.c',
  'config.c',
  'config_values.c',
  'copy.c',
  'files.c',
  'folder.c',
  'generation.c',
  'model.c',
  'safetensors.c',
  'stream.c',
  'tokenizer_class.c',
  'tokenizer_files.c',
  'unsupported.c',
  'weight_files.c',
)
subdir('families')
