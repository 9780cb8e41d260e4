sources += files(
  'decoder.c',
  'spellings.c',
  'vocab.c',
)
