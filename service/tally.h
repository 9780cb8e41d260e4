/* An outcome in counts: what a receipt says of it in the open, where no content may stand. */
#pragma once

#include "engine/job/outcome.h"

typedef struct {
    const char *status;                   /* "completed", "cancelled" or "failed" */
    size_t finishes[FINISH_DIVERGED + 1]; /* choices, by finish_reason */
    size_t completion_tokens;
} tally;

tally tally_of(const outcome *o);

/* Appends the object that a `result` adds to its predicate: seed, usage and finish_reasons. */
void result_fields_write(buf *out, const job *j, const outcome *o);
