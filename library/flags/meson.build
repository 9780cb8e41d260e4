# These are in the core, since the program and the library both link them.
sources += files(
  'check_flags.c',
  'engine_flags.c',
  'expectation_flags.c',
  'flags.c',
  'json_options.c',
  'model_sources.c',
  'selection_flags.c',
  'service_flags.c',
)
