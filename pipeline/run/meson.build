sources += files(
  'admission.c',
  'attestation.c',
  'difference.c',
  'finisher.c',
  'loaded_model.c',
  'manifest.c',
  'model_search.c',
  'pipeline.c',
  'replay.c',
  'replay_case.c',
  'replay_result.c',
  'tally.c',
)
