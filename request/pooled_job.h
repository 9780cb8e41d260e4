/* The job of a request to a model that pools (docs/reference/embeddings.md). Texts become tokens as
 * sentence-transformers has it. No policy has a say in them. */
#pragma once

#include "request/request.h"

enum { POOLED_MAX_TOKENS = 1 << 20 }; /* of all a request's inputs */

/* `out` has its front end, its dialect and the job's defaults. `fields` are as the dialect read
 * them, and `positions` is the context length in force. */
status pooled_job_make(const json_t *fields, int32_t positions, api_request *out, diag *err);
