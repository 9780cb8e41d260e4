sources += files(
  'attestation.c',
  'difference.c',
  'replay.c',
  'replay_case.c',
  'replay_feed.c',
  'replay_result.c',
  'replay_session.c',
  'replay_summary.c',
  'verification.c',
)
