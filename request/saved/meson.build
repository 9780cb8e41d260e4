sources += files(
  'checks.c',
  'messages.c',
  'read.c',
  'responses.c',
)
