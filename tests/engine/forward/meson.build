check_tests += 'engine/forward/share_memory'
check_extras += {'engine/forward/share_memory': declare_dependency(
  sources: files('../../../app/eval/shapes.c'))}
