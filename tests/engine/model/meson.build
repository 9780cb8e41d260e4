check_tests += [
  'engine/model/config',
  'engine/model/model',
]
threaded_tests += ['engine/model/model']
executable('driver', 'driver.c', dependencies: core_dep)
executable('ranges_driver', 'ranges_driver.c', dependencies: core_dep)
