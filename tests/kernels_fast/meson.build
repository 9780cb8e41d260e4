executable('kernel_times', 'kernel_times.c', dependencies: core_dep, build_by_default: false)

check_tests += 'kernels_fast/cpu'
check_extras += {'kernels_fast/cpu': declare_dependency(
  sources: files('tolerance.c') + trial_runs)}
threaded_tests += 'kernels_fast/cpu'

if is_variable('shim_dep')
  check_tests += 'kernels_fast/cuda'
  full_tests += 'kernels_fast/cuda'
  check_extras += {'kernels_fast/cuda': declare_dependency(
    sources: files('tolerance.c'), dependencies: shim_table_dep)}
endif
