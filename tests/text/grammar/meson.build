executable('grammar_driver', 'driver.c', dependencies: core_dep)
check_tests += 'text/grammar/compile'
