# One program holds every target. It needs the flags that tools/fuzz configures.
if '-fsanitize=fuzzer-no-link' in get_option('c_args')
  executable(
    'fuzz',
    files(
      'anchor.c',
      'archive.c',
      'audit.c',
      'forger.c',
      'fuzz.c',
      'grammar.c',
      'model.c',
      'mutator.c',
      'outside.c',
      'request.c',
      'saved.c',
      'suite.c',
    ),
    objects: program.extract_objects(command_sources),
    link_args: '-fsanitize=fuzzer',
    dependencies: [core_dep, app_libraries],
  )
endif
