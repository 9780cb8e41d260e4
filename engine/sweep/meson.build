sources += files(
  'budget.c',
  'cargo.c',
  'conveyor.c',
  'pace.c',
  'strands.c',
  'sweep.c',
)
