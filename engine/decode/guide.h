/* The sampler's state for one choice: what its next draw must be, given the output so far. That
 * depends on nothing but the job and those tokens, so a guide can run ahead over proposed tokens
 * and be wound back. */
#pragma once

#include "engine/decode/grammar/constraint.h"
#include "engine/job/job.h"
#include "kernels_invariant/table.h"

typedef struct guide guide;

/* The job's grammar, past its prefix. Fails if it is malformed, or cannot take the prefix. */
status guide_start_grammar(const job *j, constraint_cache *grammars, constraint **out, diag *err);

/* Borrows `j` and `v`. Fails only as guide_start_grammar does. */
status guide_new(const job *j, size_t choice_index, const vocab *v, constraint_cache *grammars,
                 guide **out, diag *err);
void guide_free(guide *g);

/* The output tokens taken so far. */
size_t guide_length(const guide *g);
/* Takes the next token, or returns false if no draw could follow it. */
bool guide_push(guide *g, int32_t token);
void guide_truncate(guide *g, size_t length);
/* Whether the grammar allows nothing after the first `length` tokens. */
bool guide_completes_at(const guide *g, size_t length);

/* Whether draws depend only on their position, and not on the tokens before them. */
bool guide_is_blind(const guide *g);

/* The most adjustments that the next draw has. */
size_t guide_adjustments(const guide *g);

/* The draw for output token `position`, which is guide_length unless the guide is blind. Fills
 * `adjustments` and, if it sets out->mask to 0, `mask`. Fails if the grammar is too ambiguous. */
status guide_draw(guide *g, size_t position, draw *out, adjustment *adjustments, uint32_t *mask,
                  diag *err);

/* Writes at most `max` tokens that the grammar all but forces next, and returns how many. */
size_t guide_propose(guide *g, int32_t *tokens, size_t max);
