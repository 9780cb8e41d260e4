check_tests += ['engine/model/config', 'engine/model/published_configs']
foreach name : ['engine/model/model', 'engine/model/stream']
  check_tests += name
  check_extras += {name: declare_dependency(sources: files('sample.c'))}
endforeach
threaded_tests += ['engine/model/stream']
executable('driver', 'driver.c', dependencies: core_dep)
executable('ranges_driver', 'ranges_driver.c', dependencies: core_dep)
