trial_runs = files('trial_runs.c')

check_tests += [
  'kernels_invariant/codes',
  'kernels_invariant/encoder',
  'kernels_invariant/kernels',
  'kernels_invariant/math',
  'kernels_invariant/products',
  'kernels_invariant/sampler',
  'kernels_invariant/tensor_step',
  'kernels_invariant/variants',
]
check_extras += {'kernels_invariant/kernels': declare_dependency(sources: trial_runs)}
subdir('cuda')
