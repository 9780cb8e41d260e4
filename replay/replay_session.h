/* One replay as a user asks for it: choosing receipts, verifying their logs, replaying them,
 * attesting to it, and judging the whole. One thread at a time may call. */
#pragma once

#include "replay/attestation.h"
#include "replay/replay_feed.h"
#include "replay/replay_summary.h"
#include "service/options/selection.h"
#include "service/options/service_flags.h"

/* They go with selection_flags, stores_flags, trust_flags, shard_flags and engine_flags. A caller
 * that has a `carries_on` may add --follow. */
extern const flag replay_session_flags[];

/* What the caller brings. All of it runs on the calling thread. */
typedef struct {
    model_resolver *resolve;
    /* In order, after the session has counted the result. */
    void (*on_result)(void *user, const replay_result *result);
    /* Asked after each receipt, and false ends the replay there; may be NULL. With --follow,
     * `idle` says that every receipt so far has had its result, and it should wait for more. */
    bool (*carries_on)(void *user, bool idle);
    void *user;
} replay_host;

typedef struct {
    /* The caller may read these. */
    selection chosen;
    replay_feed *feed;
    replay_summary summary;
    size_t results;
    diag trouble; /* what went wrong beside the results; the caller may set it, if it is OK */

    const args *args;
    replay_host host;
    sampling_rule rule;
    shard part;
    str_list models;
    replay_config config;
    attestation *attestation; /* or NULL */
    diag attestation_error;
    double attested_at;
    buf excuse; /* why the first receipt that should have replayed did not */
} replay_session;

/* Borrows `a`, whose operands are ids and bundles. Call replay_session_close whatever this
 * returns. */
status replay_session_open(const args *a, const replay_host *host, replay_session *out, diag *err);
void replay_session_close(replay_session *s);

/* Gives every result, and completes the summary. A failure means that there is none of either. */
status replay_session_run(replay_session *s, diag *err);

/* The status of the whole replay. A failed check outranks `trouble`, which outranks the rest. */
status replay_session_conclude(const replay_session *s, diag *err);
