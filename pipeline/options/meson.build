sources += files(
  'engine_flags.c',
  'flags.c',
  'json_options.c',
  'pipeline_flags.c',
  'selection.c',
  'shard.c',
)
