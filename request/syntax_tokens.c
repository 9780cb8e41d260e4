/* What a job is told of the tokens that its format of calls is made of. */
#include "base/json_read.h"
#include "request/job_maker.h"

static bool lists(const token_list *tokens, int32_t token)
{
    vec_foreach (const int32_t, listed, tokens)
        if (*listed == token)
            return true;
    return false;
}

static void add_stops(job_maker *m, const call_syntax *syntax)
{
    if (json_is_true(json_member(m->settings, "ignore_eos")))
        return;
    for (size_t i = 0; i < COUNT_OF(syntax->stops) && syntax->stops[i]; i++) {
        int32_t token = front_end_token(m->front, syntax->stops[i]);
        if (token >= 0 && !lists(&m->job->stop.tokens, token))
            vec_push(&m->job->stop.tokens, token);
    }
}

/* Both lists rise, with no token twice, and so does the result. */
static void ban(token_list *banned, const token_list *more)
{
    token_list all = {0};
    for (size_t i = 0, k = 0; i < banned->n || k < more->n;) {
        int32_t x = i < banned->n ? banned->at[i] : INT32_MAX;
        int32_t y = k < more->n ? more->at[k] : INT32_MAX;
        vec_push(&all, MIN(x, y));
        i += x <= y;
        k += y <= x;
    }
    vec_free(banned);
    *banned = all;
}

void maker_mark(job_maker *m, int32_t token, span mark)
{
    if (!m->delivery->has_marks)
        ban(&m->job->sampling.banned, &m->front->mark_forgers);
    m->delivery->has_marks = true;
    respell(&m->job->respellings, token, mark, false);
}

void maker_syntax(job_maker *m)
{
    delivery *shown = m->delivery;
    const call_syntax *syntax = call_syntax_of(m->front->can.tools, !m->tools.required);
    shown->syntax = syntax;
    if (!m->chat)
        return;
    add_stops(m, syntax);
    shown->in_answer = syntax->channels && m->continues;
    if (!syntax->channels && !m->tools.tools)
        return;
    for (size_t i = 0; i < MOST_MARKS && syntax->marks[i]; i++)
        maker_mark(m, front_end_token(m->front, syntax->marks[i]), mark_text(i));
}
