# One program holds every target. It needs the flags that tools/fuzz configures.
if '-fsanitize=fuzzer-no-link' in get_option('c_args')
  executable(
    'fuzz',
    files(
      'anchor.c',
      'archive.c',
      'audit.c',
      'bucket.c',
      'client.c',
      'event.c',
      'forger.c',
      'fuzz.c',
      'grammar.c',
      'hub.c',
      'keys.c',
      'model.c',
      'mutator.c',
      'outside.c',
      'peer.c',
      'request.c',
      'saved.c',
      'suite.c',
    ),
    objects: program.extract_objects(command_sources),
    link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=http_send,--wrap=nanosleep,--wrap=usleep'],
    dependencies: [core_dep, app_libraries],
  )
endif
