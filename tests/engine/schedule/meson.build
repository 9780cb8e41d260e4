check_tests += 'engine/schedule/prefix_cache'
foreach name : ['faults', 'invariance', 'pooled', 'sliding', 'snapshots', 'sweep']
  check_tests += 'engine/schedule/' + name
  check_extras += {'engine/schedule/' + name: declare_dependency(sources: files('tiny.c'))}
  threaded_tests += 'engine/schedule/' + name
endforeach
