/* How the search index divides a store's records, which it knows by their `seq`.
 *
 * Run r is the records after r * RUN_RECORDS, up to and with (r + 1) * RUN_RECORDS. The index has
 * the first so many runs, and later records are searched by reading. A group of level L is 16^L
 * runs that begin at a multiple of that. One of the top level is a stretch. */
#pragma once

#include <stdint.h>

#include "base/diag.h"

enum {
    RUN_RECORDS = 256,
    LEVEL_BITS = 4,
    TOP_LEVEL = 3,
    STRETCH_RUNS = 1 << (LEVEL_BITS * TOP_LEVEL),
    STRETCH_RECORDS = STRETCH_RUNS * RUN_RECORDS,
};

/* The records after `after`, up to and with `last`. */
typedef struct {
    int64_t after, last;
} seq_range;

static inline int64_t run_of(int64_t seq)
{
    return (seq - 1) / RUN_RECORDS;
}

static inline int64_t runs_in_group(int level)
{
    return INT64_C(1) << (LEVEL_BITS * level);
}

#define INDEX_REPAIR "`verbatim log index --rebuild` makes it again"

static inline status index_is_damaged(diag *err)
{
    return diag_set(err, ERR_CHECK_FAILED, "the store's search index is damaged; " INDEX_REPAIR);
}
