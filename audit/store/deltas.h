/* Each request of a conversation repeats the ones before it. So an admission's `request` and `job`
 * may be stored as deltas from those of an earlier admission of its log, its base. A base is never
 * a delta itself, and the table `deltas` lists what rests on it, to be stored whole before it is
 * erased.
 *
 * Encrypted content has none: a backup could not then lose one receipt and keep the next. */
#pragma once

#include "audit/store/store.h"

enum { DELTAS_PER_BASE = 16 }; /* bounds what one erasure rewrites, and one fault spoils */

/* Where a writer has lately seen each beginning of a request. Only guesses: a base is always read
 * before it is used. All zeros is empty. */
typedef struct {
    record_place *slots;
    uint8_t key[16];
} base_hints;

void base_hints_free(base_hints *hints);

/* In a transaction, for the admission that is about to be stored at `place`. Fills deltas[i], which
 * is empty, for each of its openings that is to be stored so. Errors stay in `db`. */
void deltas_choose(base_hints *hints, sql *db, record_place place, const salted_opening *openings,
                   size_t n, buf *deltas);

/* Whether an opening of the record is a delta that would outlive the erasure of its base. */
bool delta_is_listed(sql *db, record_place place, span stored);

/* Takes the record off its base's list, before its openings are erased or moved. */
void deltas_forget(sql *db, record_place place);
