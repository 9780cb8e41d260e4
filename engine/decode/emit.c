#include "engine/decode/emit.h"

_Static_assert((int)JOB_MAX_TOP_LOGPROBS == (int)MAX_TOP_LOGPROBS,
               "a result holds what a job asks");

span job_token_text(const job *j, const vocab *v, int32_t token)
{
    const respelling *own = respelling_of(&j->respellings, token);
    if (!j->keep_special && (own ? own->special : vocab_is_special(v, token)))
        return span_of("");
    return own ? buf_span(&own->bytes) : vocab_bytes(v, token);
}

void trace_add(row_trace *rows, const draw_result *result, bool with_logprobs)
{
    vec_push(&rows->tokens, result->token);
    vec_push(&rows->hashes, result->hash);
    vec_push(&rows->margins, result->margin);
    if (!with_logprobs)
        return;
    vec_push(&rows->logprobs, result->logprob);
    vec_push(&rows->ranks, result->rank);
    for (int32_t i = 0; i < rows->top_count; i++)
        vec_push(&rows->top, (scored_token){result->top_tokens[i], result->top_logprobs[i]});
}

void choice_end(choice *c, finish_reason finish)
{
    c->finish = finish;
    c->settled = c->text.n;
}

static bool is_stop_token(const stopping *rules, int32_t token)
{
    for (size_t i = 0; i < rules->tokens.n; i++)
        if (rules->tokens.at[i] == token)
            return true;
    return false;
}

/* Adds the bytes up to the first end of a stop string. Returns whether there was one. */
static bool add_text(emitter *e, span bytes)
{
    const stopping *rules = &e->job->stop;
    choice *c = e->choice;
    bool stops_count = c->rows.tokens.n > (size_t)rules->min_tokens;
    for (size_t i = 0; i < bytes.n; i++) {
        buf_add_char(&c->text, bytes.at[i]);
        e->stop_state = stop_advance(e->stops, e->stop_state, (uint8_t)bytes.at[i]);
        c->stop_string = stops_count ? stop_found(e->stops, e->stop_state) : -1;
        if (c->stop_string >= 0) {
            if (!rules->keep_string)
                buf_truncate(&c->text, c->text.n - rules->strings.at[c->stop_string].n);
            return true;
        }
    }
    c->settled = c->text.n - (rules->keep_string ? 0 : stop_pending(e->stops, e->stop_state));
    return false;
}

void emit_token(emitter *e, const draw_result *result, bool completes)
{
    const job *j = e->job;
    choice *c = e->choice;
    int32_t token = result->token;
    trace_add(&c->rows, result, j->logprobs >= 0);
    if (is_stop_token(&j->stop, token)) {
        c->stop_token = token;
        choice_end(c, FINISH_STOP);
    } else if (add_text(e, job_token_text(j, e->vocab, token)) || completes) {
        choice_end(c, FINISH_STOP);
    } else if (c->rows.tokens.n == (size_t)j->stop.max_tokens) {
        choice_end(c, FINISH_LENGTH);
    }
}
