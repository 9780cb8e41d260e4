sources += files(
  'backend.c',
  'forward.c',
  'selftest.c',
  'selftest_model.c',
  'trials/arrays.c',
  'trials/delta_net.c',
  'trials/experts.c',
  'trials/layers.c',
  'trials/logits.c',
  'trials/quantised.c',
  'trials/rig.c',
  'trials/trials.c',
)
