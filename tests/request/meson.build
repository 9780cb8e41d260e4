api_fixture = declare_dependency(sources: files('fixture.c', '../../app/server/http/sse.c'))
api_tests = ['formats', 'grammar', 'message', 'parts', 'refusal', 'request', 'response', 'saved_response', 'wrong_types']
foreach name : api_tests
  check_tests += 'request/' + name
  check_extras += {'request/' + name: api_fixture}
endforeach
subdir('policy')
