sources += files(
  'engine_flags.c',
  'flags.c',
  'json_options.c',
  'service_flags.c',
  'selection.c',
  'shard.c',
)
