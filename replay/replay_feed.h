/* Feeding a selection, or a random sample of it, to a replayer. Receipts are taken in rounds of a
 * fixed size, and grouped by model and profile within each, so that engines are seldom reopened. */
#pragma once

#include "replay/replay.h"
#include "replay/shard.h"

/* All zeros takes every receipt. */
typedef struct {
    bool asked;
    uint64_t count; /* take this many; or */
    double share;   /* take each with this chance */
    uint64_t seed;
} sampling_rule;

typedef struct replay_feed replay_feed;

/* Reads the selection once, to size it and to draw the sample. An id that is nowhere fails here.
 * Borrows `reader` and `filter`. */
status replay_feed_open(audit_reader *reader, const audit_filter *filter, sampling_rule rule,
                        replay_feed **out, diag *err);
void replay_feed_close(replay_feed *f);

/* Narrows it, before it has given any, to the receipts that are dealt to `part`. Records that
 * cannot be read go to shard 0. The caller owns the result, from shard_describe. */
json_t *replay_feed_shard(replay_feed *f, shard *part);

/* The receipts that it would give, as the selection stood when it opened. */
size_t replay_feed_total(const replay_feed *f);
/* Likewise, the erased ones that its references could not search. */
uint64_t replay_feed_unsearched(const replay_feed *f);

/* Gives `to` one more receipt, or sets *ended. After the end it goes on with those written since.
 */
status replay_feed_next(replay_feed *f, replayer *to, bool *ended, diag *err);
