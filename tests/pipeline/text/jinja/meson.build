check_tests += [
]
