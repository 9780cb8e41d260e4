check_tests += [
  'engine/decode/vocab/vocab',
]
