check_tests += ['request/policy/policy_file']
check_extras += {
  'request/policy/policy_file': declare_dependency(sources: files('../fixture.c')),
}
