/* Asking a store's search index. Every call is inside the caller's transaction. */
#pragma once

#include "audit/store/index.h"

typedef struct {
    const audit_filter *filter; /* its ids and times are not read */
    const char *since, *until;  /* times as records hold them */
} index_query;

typedef VEC(seq_range) seq_ranges;

/* Searches from *after, which is the end of a run, to the end of that stretch or of the index, and
 * moves *after there. It appends, in order, the records that may match, and adds to *erased those
 * that a filter with references cannot search. Where the index cannot help, *after stays. */
status index_search(sql *db, const index_query *query, int64_t *after, seq_ranges *out,
                    uint64_t *erased, diag *err);

/* Adds to *erased what searches of the whole store would. */
status index_count_erased(sql *db, const index_query *query, uint64_t *erased, diag *err);

/* Sets *after so that no record up to it has since <= time < until. */
status index_skip_to_time(sql *db, const char *since, const char *until, int64_t *after, diag *err);

/* As periods_skip_erased, once it has cut `records` to what the index has. */
status index_skip_erased(sql *db, seq_range *records, const char *until, uint64_t *erased,
                         diag *err);
