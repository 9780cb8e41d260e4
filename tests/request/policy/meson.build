check_tests += ['request/policy/policy_file']
check_extras += {
  'request/policy/policy_file': api_fixture,
}
