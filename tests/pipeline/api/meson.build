api_fixture = declare_dependency(sources: files('fixture.c'))
foreach name : ['grammar', 'message', 'refusal', 'request', 'response', 'saved_response']
  check_tests += 'pipeline/api/' + name
  check_extras += {'pipeline/api/' + name: api_fixture}
endforeach
