check_tests += [
]
subdir('cuda')
