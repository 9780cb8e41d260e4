sources += files(
)
subdir('vocab')
subdir('grammar')
