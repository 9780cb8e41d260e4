sources += files(
  'arch.c',
  'job.c',
  'job_encoding.c',
  'outcome.c',
  'trace_encoding.c',
  'value_encoding.c',
)
