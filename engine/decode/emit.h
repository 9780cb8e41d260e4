/* Turning drawn tokens into a choice: its trace, its text and its end. This is frozen; see
 * "From tokens to a choice" in docs/spec/arithmetic.md. */
#pragma once

#include "engine/decode/stops.h"
#include "engine/decode/vocab/vocab.h"
#include "engine/job/outcome.h"
#include "kernels_invariant/table.h"

typedef struct {
    const job *job;
    const vocab *vocab;
    const stop_matcher *stops; /* of the job's strings */
    choice *choice;
    int32_t stop_state;
} emitter;

/* The bytes that a token adds to a choice's text, unless it stops the choice. */
span job_token_text(const job *j, const vocab *v, int32_t token);

void trace_add(row_trace *rows, const draw_result *result, bool with_logprobs);

/* Adds the result's token to the choice, and sets `finish` if that ends it. `completes` says that
 * the grammar allows nothing after this token. */
void emit_token(emitter *e, const draw_result *result, bool completes);

void choice_end(choice *c, finish_reason finish);
