sources += files(
  'backend.c',
  'forward.c',
  'parameters.c',
  'rope.c',
  'selftest.c',
  'trials.c',
)
