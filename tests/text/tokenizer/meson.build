check_tests += [
  'text/tokenizer/limits',
]
executable('driver', 'driver.c', dependencies: core_dep)
executable('scaling_bench', 'scaling_bench.c', dependencies: core_dep, build_by_default: false)
