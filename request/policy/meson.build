sources += files(
  'diff.c',
  'policy.c',
  'policy_file.c',
  'setting.c',
)
