sources += files(
  'arch.c',
  'job.c',
  'outcome.c',
)
