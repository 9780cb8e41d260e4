/* The pieces from which dialects write logprobs. */
#pragma once

#include "engine/job/outcome.h"
#include "request/request.h"

typedef struct {
    scored_token chosen;
    const scored_token *top; /* the likeliest first */
    int32_t top_count;       /* -1 for a prompt's first token, which has no score */
} scored_row;

scored_row scored_row_at(const row_trace *rows, size_t i, int32_t wanted);

/* The alternatives, then the chosen token unless it is among them. Returns how many. */
int32_t scored_row_list(const scored_row *row, scored_token out[JOB_MAX_TOP_LOGPROBS + 1]);

void logprob_write(buf *out, const char *key, float logprob);

/* A token's name: by its id; as the request asks for it; and that as a JSON string. */
void token_id_name_add(buf *out, int32_t token);
void token_name_add(buf *out, const api_request *r, int32_t token);
void token_name_write(buf *out, const char *key, const api_request *r, int32_t token);

/* The member "prompt_logprobs", as vLLM shapes it. */
void prompt_logprobs_write(buf *out, const api_request *r, const outcome *o, size_t prompt_index);
