/* The index's table from terms to records, from which an entry can be erased without a trace.
 *
 * A B-tree would not do: it rewrites a page for each new entry, and leaves stale copies of the
 * entries that it moves. So:
 *
 * 1. Entries lie in cells. A group of level L has 16^L of them, and a term's first 4L bits choose
 *    one. A new run is one cell. Once a group has all its runs, each later run moves one cell of
 *    each of its 16 parts up into it. So a lookup reads about 15 cells for each level, and one for
 *    each stretch.
 * 2. Which cells exist follows from the number of runs, and a cell's bytes from its entries alone.
 *    So after a removal the table is as if the entry had never been there.
 * 3. A cell is padded so that its entries lie wholly on overflow pages. SQLite never copies those
 *    when it moves rows, and secure_delete zeroes them when they are freed.
 *
 * Every call is inside the caller's transaction. `runs` is how many the index has. A cell that is
 * missing or malformed is ERR_CHECK_FAILED. */
#pragma once

#include "audit/store/index_shape.h"
#include "audit/store/sql.h"
#include "base/mem.h"

typedef struct {
    uint64_t term;
    int64_t seq;
} posting;

typedef VEC(posting) posting_list;
typedef VEC(uint64_t) seq_list;

/* Adds the run after the first `runs`. It sorts the entries, which are distinct. */
status postings_add_run(sql *db, int64_t runs, posting_list *entries, diag *err);

/* Appends, in rising order, the records in `within` that have the term. */
status postings_find(sql *db, int64_t runs, uint64_t term, seq_range within, seq_list *out,
                     diag *err);

/* Removes distinct entries. It appends the record of each that was not there to `missed`. */
status postings_remove(sql *db, int64_t runs, const posting_list *entries, seq_list *missed,
                       diag *err);

/* Removes every entry that comes from the content of these records, which are in rising order. It
 * reads up to the whole stretch of each. */
status postings_sweep(sql *db, int64_t runs, const seq_list *records, diag *err);

/* Visits every entry that a lookup could find in `within`, which lies in one stretch. Fails too if
 * that stretch has a cell that no lookup would read. */
typedef void posting_visitor(void *self, posting entry);
status postings_visit(sql *db, int64_t runs, seq_range within, posting_visitor *visit, void *self,
                      diag *err);
