sources += files(
  'drafts.c',
  'emit.c',
  'guide.c',
  'stops.c',
)
subdir('vocab')
subdir('grammar')
