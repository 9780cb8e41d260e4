sources += files(
  'budget.c',
  'conveyor.c',
  'pace.c',
  'strands.c',
  'sweep.c',
)
