check_tests += ['pipeline/policy/policy_file']
check_extras += {
  'pipeline/policy/policy_file': declare_dependency(sources: files('../api/fixture.c')),
}
