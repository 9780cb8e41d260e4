/* Guessing a sequence's next tokens by prompt lookup: what followed its last few tokens when they
 * occurred before. The real sampler checks every guess, so nothing here can change an output. */
#pragma once

#include "engine/job/job.h"

/* All zeros is a new one. */
typedef struct {
    int32_t *latest; /* by the hash of a few tokens: the position that last followed them */
    size_t size, indexed;
    int32_t misses;
    size_t resume_at; /* after misses, no guess until the sequence is this long */
} drafter;

void drafter_free(drafter *d);

/* Writes at most `max` guesses at what follows `tokens`, which must only grow from call to call,
 * and returns how many. With `cautious`, it guesses only from a long match. */
size_t drafter_propose(drafter *d, const token_list *tokens, bool cautious, int32_t *out,
                       size_t max);

/* How the last guess went, when the sequence had `length` tokens. */
void drafter_learn(drafter *d, size_t length, bool any_accepted);
