sources += files(
  'adapter_files.c',
  'factors.c',
  'loaded_adapter.c',
  'peft_config.c',
)
