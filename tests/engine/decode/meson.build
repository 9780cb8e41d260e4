check_tests += [
  'engine/decode/emit',
  'engine/decode/guide',
]
subdir('vocab')
subdir('grammar')
