check_tests += [
]
subdir('vocab')
subdir('grammar')
