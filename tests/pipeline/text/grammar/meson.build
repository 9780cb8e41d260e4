executable('grammar_driver', 'driver.c', dependencies: core_dep)
