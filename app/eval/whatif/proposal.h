/* A recorded answer, as tokens for another job to check. Whatever is proposed, the engine gives
 * that job's own answer; a good proposal only makes it one prefill. */
#pragma once

#include "app/eval/whatif/step.h"
#include "request/request.h"

typedef struct {
    outcome tokens; /* with no hashes, since other logits may draw the same token */
    bool is_retokenised;
} proposal;

/* The recorded tokens if they spell the recorded text for `r` too, and else that text in its
 * tokens. The caller frees `tokens`. */
proposal proposal_for(const outcome *recorded, const api_request *r);

/* Where `computed`, which is the outcome of `r`, first leaves the record. */
departure proposal_departure(const proposal *p, const outcome *recorded, const api_request *r,
                             const outcome *computed);
