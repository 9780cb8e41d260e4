sources += files(
  'diff.c',
  'field.c',
  'policy.c',
  'policy_file.c',
  'setting.c',
)
