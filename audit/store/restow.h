/* Storing a record's openings afresh: whole, and encrypted if the store has a content key. A row
 * with content must not grow (see scrub.h), so they move to the table's end. All in a transaction.
 */
#pragma once

#include "audit/store/chore.h"

status restow_openings(chore *c, record_place place, diag *err);

/* Before a record's openings are erased: restows the records whose deltas rest on them. */
status restow_dependents(chore *c, record_place base, diag *err);
