sources += files(
  'admit.c',
  'batch.c',
  'commit.c',
  'engine.c',
  'kv.c',
  'owners.c',
  'page_pool.c',
  'plan.c',
  'prefix_cache.c',
  'sequence.c',
  'setup.c',
)
