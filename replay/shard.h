/* Spreading a list of cases over machines that never talk to each other (docs/guides/scaling.md).
 *
 * Each shard makes the whole list and deals it out in the same way. Its JSON report says what it
 * was dealt, so that merging can show that every case was done exactly once. */
#pragma once

#include "base/hash.h"
#include "base/json_read.h"
#include "base/mem.h"

enum { SHARD_FORMAT = 1, SHARD_MAX_COUNT = 4096, SHARD_MAX_REPORT_BYTES = 1 << 30 };

typedef struct {
    size_t index, count; /* a count of 0 means that the work is not sharded */

    /* From shard_deal. */
    size_t total, tokens;
    VEC(uint64_t) places; /* of this shard's cases in the whole list, rising; the caller frees it */
} shard;

/* Deals n cases, the longest first, each to the shard that has the fewest tokens so far. */
void shard_deal(shard *s, const size_t *tokens, size_t n);

/* A report's `shard` member, which the caller owns. `work` must differ between runs whose results
 * should not be merged. It takes `names`, which has a shard_row_name for each of its places. */
json_t *shard_describe(const shard *s, digest work, json_t *names);

/* A row's `custom_id` and `policy`, or else its `id`; NULL if it has neither. */
json_t *shard_row_name(const json_t *row);

/* Joins the shards' reports into the first one's, with their counts added up, and the rows of their
 * member `key` in the order of the whole list. A shard or a case that is missing or repeated is
 * ERR_CHECK_FAILED, and so are shards of different work. The caller owns *report, which is NULL
 * after such a failure. With a report, the status is the worst that a shard noted of itself. */
MUST_CHECK status shard_merge(const char *const *paths, size_t n, const char *key, json_t **report,
                              diag *err);
