sources += files(
  'field.c',
  'policy.c',
  'policy_file.c',
  'setting.c',
)
