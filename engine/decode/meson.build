sources += files(
  'budget_watch.c',
  'drafts.c',
  'emit.c',
  'guide.c',
  'pooled.c',
  'stops.c',
)
subdir('vocab')
subdir('grammar')
