sources += files(
  'added.c',
  'bpe.c',
  'component.c',
  'detokenize.c',
  'frame.c',
  'lexicon.c',
  'merges.c',
  'nfc.c',
  'pattern.c',
  'steps.c',
  'steps_read.c',
  'tokenizer.c',
)
