sources += files(
  'cache.c',
  'download.c',
  'fetch.c',
  'hub.c',
  'hub_env.c',
  'remote.c',
  'retry.c',
  'snapshot.c',
)
