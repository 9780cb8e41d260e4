sources += files(
  'arch.c',
  'arch_encoding.c',
  'arch_version1.c',
  'job.c',
  'job_encoding.c',
  'outcome.c',
  'trace_encoding.c',
  'value_encoding.c',
)
