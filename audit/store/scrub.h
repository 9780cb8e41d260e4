/* Taking content out of every file of a store.
 *
 * secure_delete zeroes what SQLite frees, but not the stale copies that it can leave in a page when
 * it moves rows between pages. So rows with content never move: `openings` grows only at its end,
 * has no index, and a row is erased by shrinking it in place. Empty rows are deleted, to give their
 * pages back, only far from any row with content. */
#pragma once

#include "audit/store/chore.h"

/* In a transaction: empties the record's opening `name`, or with NULL all of them. Old copies stay
 * in the write-ahead log until scrub_finish, and the store is marked as unfinished until then. */
status scrub_openings(chore *c, record_place place, const char *name, diag *err);

/* Each makes its own transactions. The first reads the rows of `openings` up to number `end`. The
 * second finishes the erasure of keys too. */
status scrub_give_pages_back(chore *c, int64_t end, diag *err);
status scrub_finish(chore *c, diag *err);
