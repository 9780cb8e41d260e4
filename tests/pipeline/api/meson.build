api_fixture = declare_dependency(sources: files('fixture.c'))
api_tests = ['grammar', 'message', 'refusal', 'request', 'response', 'saved_response', 'wrong_types']
foreach name : api_tests
  check_tests += 'pipeline/api/' + name
  check_extras += {'pipeline/api/' + name: api_fixture}
endforeach
