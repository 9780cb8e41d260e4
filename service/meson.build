sources += files(
  'admission.c',
  'finisher.c',
  'kept_model.c',
  'known_models.c',
  'loaded_model.c',
  'manifest.c',
  'memory.c',
  'model_search.c',
  'policy_state.c',
  'request.c',
  'service.c',
  'signed_event.c',
  'status_board.c',
  'tally.c',
)
subdir('hub')
