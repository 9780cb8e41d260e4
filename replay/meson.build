sources += files(
  'attestation.c',
  'difference.c',
  'replay.c',
  'replay_case.c',
  'replay_feed.c',
  'replay_result.c',
  'replay_session.c',
  'selection.c',
  'shard.c',
  'shard_merge.c',
  'verification.c',
)
