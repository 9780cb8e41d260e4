/* The index's table of times: a summary of each group of runs, at every level. It assumes no order
 * of times, since a clock may have gone back. It holds nothing that comes from content.
 *
 * Every call is inside the caller's transaction. A missing summary is ERR_CHECK_FAILED. */
#pragma once

#include "audit/store/index_shape.h"
#include "audit/store/sql.h"
#include "base/clock.h"
#include "base/mem.h"

/* All zeros is of no records. */
typedef struct {
    time_text earliest, latest; /* of records of any kind */
    int64_t steps;              /* receipts and events, erased or not */
    int64_t erased_receipts, erased_events;
} period;

void period_extend(period *p, const period *by);
bool period_equal(const period *a, const period *b);

/* Of the group of this level that has the run. */
status period_read(sql *db, int level, int64_t run, period *out, diag *err);

/* Extends each group that has the run. With `is_new`, the run has none of its own yet. */
status periods_extend(sql *db, int64_t run, bool is_new, const period *by, diag *err);

typedef struct {
    seq_range records;
    period period;
    bool wholly; /* in the time that was asked for; otherwise it is a single run */
} period_piece;

typedef VEC(period_piece) period_pieces;

/* Appends, in order, the parts of `within` that may have a record with since <= time < until.
 * `within` is whole runs, of the `runs` that the index has. */
status periods_find(sql *db, int64_t runs, seq_range within, const char *since, const char *until,
                    period_pieces *out, diag *err);

/* Moves records->after, if it ends a run, over the whole runs of `records` that lie before `until`
 * and have nothing left to erase. Adds their receipts and events to *erased. */
status periods_skip_erased(sql *db, seq_range *records, const char *until, uint64_t *erased,
                           diag *err);
