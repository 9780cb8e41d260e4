check_tests += [
  'base/json',
  'base/pool',
  'base/text',
]
threaded_tests += ['base/pool']
