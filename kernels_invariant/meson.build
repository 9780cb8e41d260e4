sources += files(
  'profile.c',
)
subdir('cuda')
