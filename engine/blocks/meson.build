sources += files(
  'attention.c',
  'block.c',
  'delta_net.c',
  'experts.c',
  'formats.c',
  'head.c',
  'mlp.c',
  'random_weights.c',
  'rope.c',
  'tensors.c',
  'weight_summary.c',
  'weights.c',
)
