/* Feeding a selection, or a random sample of it, to a replayer. Receipts are taken in rounds of a
 * fixed size, and grouped by model and profile within each, so that engines are seldom reopened. */
#pragma once

#include "replay/replay.h"
#include "replay/selection.h"
#include "replay/shard.h"

/* All zeros takes every receipt. */
typedef struct {
    bool asked;
    uint64_t count; /* take this many; or */
    double share;   /* take each with this chance */
    uint64_t seed;
} sampling_rule;

typedef struct replay_feed replay_feed;

/* Sizes the selection, draws the sample and deals `part` its receipts, and notes those in
 * `summary`. It reads the whole selection, unless that is far larger than the rule's count.
 * An id that is nowhere fails here. Borrows `chosen`. Call
 * replay_feed_close whatever this returns. */
status replay_feed_open(const selection *chosen, sampling_rule rule, shard *part,
                        replay_summary *summary, replay_feed **out, diag *err);
void replay_feed_close(replay_feed *f);

/* Where receipts go. Each is as its namesake in replay.h, and `expect` may be NULL. */
typedef struct {
    status (*add)(void *user, audit_receipt *receipt, diag *err);
    void (*add_unverified)(void *user, const char *id, const diag *why);
    void (*expect)(void *user, size_t receipts, size_t tokens);
    void *user;
} receipt_sink;

/* Gives `to` one more receipt, or sets *ended. After the end it goes on with those written since.
 */
status replay_feed_next(replay_feed *f, const receipt_sink *to, bool *ended, diag *err);
