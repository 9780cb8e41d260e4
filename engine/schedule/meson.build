sources += files(
  'admit.c',
  'batch.c',
  'cells.c',
  'commit.c',
  'engine.c',
  'state_cache.c',
  'owners.c',
  'page_pool.c',
  'plan.c',
  'prefix_cache.c',
  'sequence.c',
  'setup.c',
)
