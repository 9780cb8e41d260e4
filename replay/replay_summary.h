/* What a whole replay showed, and its JSON report (docs/replay.md), which is written as it goes. */
#pragma once

#include "replay/replay_result.h"

/* What is known once every result is in. */
typedef struct {
    replay_counts counts;
    replay_verdict log;  /* of the whole stores or bundles, where they were verified */
    uint64_t unsearched; /* erased receipts that a selection by reference may have missed */
    bool sampled;
    uint64_t seed;
    json_t *shard; /* from shard_describe, or NULL */
} replay_summary;

/* Appends the report's next piece: a result that follows `earlier` others. */
void replay_report_add(buf *out, size_t earlier, const replay_result *r);

/* Appends its last piece, after `results` results. */
void replay_report_end(buf *out, size_t results, const replay_summary *s);
