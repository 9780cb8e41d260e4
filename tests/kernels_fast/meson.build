executable('fast_bench', 'fast_bench.c', dependencies: core_dep, build_by_default: false)

check_tests += 'kernels_fast/cpu'
check_extras += {'kernels_fast/cpu': declare_dependency(sources: files('tolerance.c'))}
threaded_tests += 'kernels_fast/cpu'
