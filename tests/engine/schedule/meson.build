check_tests += 'engine/schedule/prefix_cache'
foreach name : ['adapters', 'faults', 'invariance', 'pooled', 'sliding', 'snapshots', 'sweep']
  check_tests += 'engine/schedule/' + name
  check_extras += {'engine/schedule/' + name: declare_dependency(sources: files('tiny.c'))}
endforeach
check_tests += 'engine/schedule/shares'
check_extras += {'engine/schedule/shares': declare_dependency(sources: files('split.c', 'tiny.c'))}
foreach name : ['faults', 'invariance', 'sweep']
  threaded_tests += 'engine/schedule/' + name
endforeach
