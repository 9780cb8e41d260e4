trial_runs = files('trial_runs.c')

check_tests += [
  'kernels_invariant/kernels',
  'kernels_invariant/math',
  'kernels_invariant/sampler',
  'kernels_invariant/tensor_step',
]
subdir('cuda')
