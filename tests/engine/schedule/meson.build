check_tests += [
  'engine/schedule/faults',
  'engine/schedule/invariance',
  'engine/schedule/prefix_cache',
]
tiny_model = declare_dependency(sources: files('tiny.c'))
check_extras += {'engine/schedule/faults': tiny_model, 'engine/schedule/invariance': tiny_model}
threaded_tests += ['engine/schedule/faults', 'engine/schedule/invariance']
