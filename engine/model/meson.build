sources += files(
  'weights.c',
)
