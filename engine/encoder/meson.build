sources += files(
  'encoder.c',
  'load.c',
  'rows.c',
)
