/* One receipt under examination, and the steps that reach its verdicts, in their order. */
#pragma once

#include "engine/job/trace_encoding.h"
#include "replay/replay_result.h"
#include "request/request.h"

/* It starts as zeros, but for a verified receipt in `result`. */
typedef struct {
    replay_result result;
    json_t *manifest;
    job job;
    trace trace;
    api_request rebuilt; /* its `front` is NULL if the request gives no job */
    outcome computed;
} replay_case;

/* Decodes the job and the trace, and holds the receipt's own claims against them. False if there
 * is nothing to compute, and then the verdicts say why. */
MUST_CHECK bool case_read(replay_case *c);

/* Rebuilds the job from the request and its context. */
void case_judge_request(replay_case *c, const loaded_model *m);

/* The bits and the text, once `computed` is there. */
void case_judge_outcome(replay_case *c, const vocab *v);

void case_free(replay_case *c); /* the contents */
