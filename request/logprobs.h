/* Logprobs, in the three shapes that clients read. Each function appends one member. */
#pragma once

#include "engine/job/outcome.h"
#include "request/request.h"

/* How much of a choice's logprobs has been written. All zeros is none. */
typedef struct {
    bool begun;
    size_t rows;
    size_t characters; /* of the text before the next token */
} logprob_cursor;

/* "logprobs", for the rows past the cursor, which it moves; null unless they were asked for. The
 * first call covers an echoed prompt too. */
void logprobs_write(buf *out, const api_request *r, const outcome *o, size_t choice_index,
                    logprob_cursor *cursor);

/* "prompt_logprobs", as vLLM shapes it. */
void prompt_logprobs_write(buf *out, const api_request *r, const outcome *o, size_t prompt_index);
