/* Spreading a list of cases over machines that never talk to each other (docs/scaling.md).
 *
 * Each shard makes the whole list and deals it out in the same way. Its JSON report says what it
 * was dealt, so that merging can show that every case was done exactly once. */
#pragma once

#include "base/hash.h"
#include "base/json_read.h"
#include "service/options/flags.h"

enum { SHARD_FORMAT = 1, SHARD_MAX_COUNT = 4096 };

extern const flag shard_flags[]; /* --shard */

typedef struct {
    size_t index, count; /* a count of 0 means that the work is not sharded */

    /* From shard_deal. */
    size_t total, tokens;
    VEC(size_t) places; /* of this shard's cases in the whole list, rising */
} shard;

status shard_from_args(const args *a, shard *out, diag *err);
void shard_free(shard *s); /* the contents */

/* Deals n cases, the longest first, each to the shard that has the fewest tokens so far. */
void shard_deal(shard *s, const size_t *tokens, size_t n);

/* A report's `shard` member, which the caller owns. `work` must differ between runs whose results
 * should not be merged. It takes `names`, which has a shard_row_name for each of its places. */
json_t *shard_describe(const shard *s, digest work, json_t *names);

/* A row's `custom_id` and `policy`, or else its `id`; NULL if it has neither. */
json_t *shard_row_name(const json_t *row);
