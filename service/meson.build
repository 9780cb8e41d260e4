sources += files(
  'admission.c',
  'finisher.c',
  'kept_model.c',
  'known_models.c',
  'loaded_model.c',
  'manifest.c',
  'memory.c',
  'model_search.c',
  'model_set.c',
  'policy_state.c',
  'request.c',
  'served_model.c',
  'service.c',
  'status_board.c',
  'tally.c',
)
subdir('hub')
