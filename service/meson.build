sources += files(
  'admission.c',
  'finisher.c',
  'kept_model.c',
  'known_models.c',
  'loaded_model.c',
  'manifest.c',
  'memory.c',
  'model_search.c',
  'request.c',
  'service.c',
  'tally.c',
)
subdir('hub')
subdir('options')
