#include "engine/job/outcome.h"

static row_trace empty_trace(const job *j, int32_t top_count)
{
    return (row_trace){.top_count = MIN(MAX(top_count, 0), j->model.vocab)};
}

outcome outcome_for(const job *j)
{
    outcome o = {0};
    choice empty = {.rows = empty_trace(j, j->logprobs), .stop_token = -1, .stop_string = -1};
    for (size_t i = 0; i < job_choices(j); i++)
        vec_push(&o.choices, empty);
    for (size_t i = 0; j->prompt_logprobs >= 0 && i < j->prompts.n; i++)
        vec_push(&o.prompts, empty_trace(j, j->prompt_logprobs));
    return o;
}

static void trace_free(row_trace *rows)
{
    vec_free(&rows->tokens);
    vec_free(&rows->hashes);
    vec_free(&rows->logprobs);
    vec_free(&rows->ranks);
    vec_free(&rows->top);
    vec_free(&rows->margins);
}

void outcome_free(outcome *o)
{
    for (size_t i = 0; i < o->choices.n; i++) {
        trace_free(&o->choices.at[i].rows);
        buf_free(&o->choices.at[i].text);
        vec_free(&o->choices.at[i].values);
    }
    for (size_t i = 0; i < o->prompts.n; i++)
        trace_free(&o->prompts.at[i]);
    vec_free(&o->choices);
    vec_free(&o->prompts);
}

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "hashes and weights are little-endian");

digest trace_fingerprint(const row_trace *rows)
{
    return sha256((span){(const char *)rows->hashes.at, rows->hashes.n * sizeof(uint64_t)});
}

const char *finish_name(finish_reason finish)
{
    static const char *const names[] = {[FINISH_STOP] = "stop",
                                        [FINISH_LENGTH] = "length",
                                        [FINISH_CANCELLED] = "cancelled",
                                        [FINISH_FAILED] = "failed",
                                        [FINISH_DIVERGED] = "diverged"};
    return names[finish];
}
