check_tests += [
  'base/cgroup',
  'base/http',
  'base/json',
  'base/pool',
  'base/text',
]
threaded_tests += ['base/pool']
