/* From a store to its next segment. */
#pragma once

#include "audit/archive/ledger.h"

/* Fills the empty `out`, unless the archive has everything, and sets *after to how far it will then
 * have come. A segment that reaches the store's end is *closing*: it has the checkpoints of that
 * moment, and so every erasure that explains a missing opening. ERR_UNAVAILABLE for erasable
 * content that is not encrypted. */
status pack_segment(const ledger *l, buf *out, archive_progress *after, bool *closes, diag *err);

/* For a next segment that the bucket has already: ERR_CHECK_FAILED unless it has the store's next
 * records, with all their openings. */
status pack_compare(const ledger *l, span bytes, archive_progress *after, diag *err);

/* Within the ledger's transaction: notes the models that the segment needs, and those it lists.
 * Its records are those after `seq`. */
status pack_note_models(ledger *l, span bytes, int64_t seq, diag *err);
