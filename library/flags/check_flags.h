/* The flags that ask for a replay or a verification. */
#pragma once

#include "library/flags/selection_flags.h"
#include "library/flags/service_flags.h"
#include "replay/replay_session.h"
#include "replay/verification.h"

/* They go with model_place_flags, selection_flags, stores_flags, trust_flags, shard_flags and
 * engine_flags. A caller that has a `carries_on` may add --follow. */
extern const flag replay_session_flags[];

extern const flag model_place_flags[]; /* -m and --model-archive */
extern const flag shard_flags[];       /* --shard */

/* They go with stores_flags, trust_flags and outsider_flags. */
extern const flag verification_flags[];

extern const flag outsider_flags[]; /* whose anchors count */
status anchor_options_from_args(const args *a, anchor_options *out, diag *err);

status shard_from_args(const args *a, shard *out, diag *err);

/* Fills the empty `folders` with that of each -m, which is downloaded if need be. */
status model_places_from_args(const args *a, const model_progress *downloads, str_list *folders,
                              diag *err);

/* ERR_UNAVAILABLE if a bundle was chosen without --trust. */
status check_bundles_have_trust(const args *a, const selection *chosen, diag *err);

/* Fills and opens `s`, which has only its host so far. It borrows from `a`, whose operands are ids
 * and bundles. Call replay_session_close whatever this returns. */
status replay_session_from_args(const args *a, const model_progress *downloads, replay_session *s,
                                diag *err);

/* Its first part, which reads neither -m nor --attest, and does not open the session. */
status replay_choice_from_args(const args *a, replay_session *s, diag *err);

/* Call verification_close whatever this returns, and between them one of the checks. */
status verification_open(const args *a, verification *out, diag *err);

/* Checks the folders that the operands name, or with none the stores. */
MUST_CHECK status verification_check_logs(verification *v, const args *a, diag *err);
