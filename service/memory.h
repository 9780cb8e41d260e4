/* The one bound on the memory of requests in flight. Any thread may call.
 *
 * A third is `held`: what a request keeps from its admission to its end, taken at once or refused.
 * An eighth is for what a server has written and its clients have not read. The rest is `working`:
 * what reading a body, or writing a receipt or a response, takes for a while.
 * That is waited for, by a request that has none of it, so waiting always ends. */
#pragma once

#include "base/quota.h"
#include "request/footprint.h"
#include "service/model_set.h"

typedef struct {
    size_t bound;
    quota *held, *working;
    size_t longest_token; /* in bytes */
} request_memory;

/* With a `bound` of 0, it is what the models and their caches leave, up to a third of the machine.
 */
request_memory request_memory_new(const model_set *models, size_t bound);
void request_memory_free(request_memory *m); /* the contents */

/* Waits for the memory to read `body`, into `lease`, which names its owner. ERR_BAD_INPUT if there
 * can never be enough, and ERR_UNAVAILABLE if *gives_up becomes true. */
status memory_lease_reading(const request_memory *m, span body, reading_kind kind,
                            const atomic_bool *gives_up, portion *lease, diag *err);

/* ERR_BAD_INPUT if the request could never fit. Otherwise *held is what it must hold, given the
 * bytes of its openings. */
status memory_check_request(const request_memory *m, const api_request *r, int32_t batch,
                            size_t opening_bytes, size_t *held, diag *err);

/* The working memory for a response of that length. */
size_t memory_for_response(const api_request *r, size_t length);

size_t memory_for_backlogs(const request_memory *m);
