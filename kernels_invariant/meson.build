sources += files(
  'finding.c',
  'profile.c',
  'reference/adapt.c',
  'reference/attention.c',
  'reference/delta_net.c',
  'reference/dense.c',
  'reference/experts.c',
  'reference/logits.c',
  'reference/matrices.c',
  'reference/reference.c',
  'reference/tensor_step.c',
)
subdir('cpu')
subdir('cuda')
