check = dependency('check', include_type: 'system')
subdir('support')

# Each folder adds to `check_tests`: 'a/b' builds tests/a/b_test.c as one program. A test with more
# sources or libraries than that lists them in `check_extras`, as a dependency under the same name.
# Those in `threaded_tests` also run under ThreadSanitizer, and plain tools/test leaves out those
# in `full_tests`.
check_tests = []
check_extras = {}
threaded_tests = []
full_tests = []
subdir('base')
subdir('kernels_invariant')
subdir('kernels_fast')
subdir('engine')
subdir('audit')
subdir('text')
subdir('request')
subdir('service')
subdir('library')
subdir('app/ab')
subdir('app/similarity')
subdir('fuzz')

threaded_programs = []
foreach name : check_tests
  built = executable(name.underscorify(), name + '_test.c',
                       dependencies: [support_dep, check_extras.get(name, [])])
  suites = ['unit'] + (name in threaded_tests ? ['threaded'] : []) + (name in full_tests ? ['full'] : [])
  test(name, built, suite: suites, timeout: 900)
  if name in threaded_tests
    threaded_programs += built
  endif
endforeach
alias_target('threaded-tests', threaded_programs)
