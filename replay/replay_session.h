/* One replay as a user asks for it: choosing receipts, verifying their logs, replaying them,
 * attesting to it, and judging the whole. One thread at a time may call. */
#pragma once

#include "audit/store/writer.h"
#include "replay/replay_feed.h"

/* What the caller brings. All of it runs on the calling thread. */
typedef struct {
    /* In order, after the session has counted the result. */
    void (*on_result)(void *user, const replay_summary *so_far, const replay_result *result);
    /* Asked after each receipt, and false ends the replay there; may be NULL. If it follows,
     * `idle` says that every receipt so far has had its result, and it should wait for more. */
    bool (*carries_on)(void *user, bool idle);
    void *user;
    sweep_watcher watcher;
    size_t memory; /* the most that it will keep of the results */
} replay_host;

/* The results that the next signed `replay` record will vouch for. It holds no content. */
typedef struct {
    buf runtime; /* the manifest of the engine behind them */
    buf results; /* the inside of a JSON array */
    replay_counts counts;
} attestation;

typedef struct {
    /* What is asked for. The caller sets these, and zeros the rest. */
    replay_host host;
    selection chosen;
    sampling_rule rule;
    shard part;
    str_list models;                      /* their folders */
    replay_config config;                 /* but for its folders and its callback */
    bool follows;                         /* it goes on with receipts that are written later */
    char *attesting_store;                /* or NULL */
    const char *trust_file, *signing_key; /* borrowed; each may be NULL */

    /* The caller may read these. */
    replay_summary summary;
    diag trouble; /* what went wrong beside the results; the caller may set it, if it is OK */

    replay_feed *feed;
    audit_writer *attester; /* or NULL */
    attestation pending;
    diag attestation_error;
    buf excuse; /* why the first receipt that should have replayed did not */
} replay_session;

/* Closing frees what the caller set too, so it is due whether or not the session opened. */
status replay_session_open(replay_session *s, diag *err);
void replay_session_close(replay_session *s);

/* Where whole logs are selected, verifies them into `summary.log`. replay_session_run does this; it
 * is for a caller that takes the receipts from `feed` itself. */
MUST_CHECK status replay_session_verify_logs(replay_session *s, diag *err);

/* Gives every result, and completes the summary. A failure means that there is none of either. */
MUST_CHECK status replay_session_run(replay_session *s, diag *err);

/* The status of the whole replay. A failed check outranks `trouble`, which outranks the rest. */
MUST_CHECK status replay_session_conclude(const replay_session *s, diag *err);
