#include "request/delta.h"

#include "base/utf8.h"

delta_reader delta_reader_for(const api_request *r, size_t choice_index)
{
    delta_reader d = {r, message_reader_new(r, choice_index), .delta.index = choice_index};
    if (r->delivery.echo && r->job.logprobs >= 0)
        d.characters =
            utf8_length(buf_span(&r->delivery.echoed.at[choice_index / (size_t)r->job.samples]));
    return d;
}

void delta_reader_free(delta_reader *d)
{
    message_reader_free(d->reader);
    vec_free(&d->delta.calls);
    *d = (delta_reader){0};
}

/* The part of `text` past *given, which moves to its end. */
static span gained(const buf *text, size_t *given)
{
    span rest = {buf_span(text).at + *given, text->n - *given};
    *given = text->n;
    return rest;
}

static void read_calls(delta_reader *d, const message *m)
{
    d->delta.calls.n = 0;
    for (size_t i = d->calls ? d->calls - 1 : 0; i < m->calls.n; i++) {
        bool is_new = i >= d->calls;
        if (is_new)
            d->arguments = 0;
        span arguments = gained(&m->calls.at[i].arguments, &d->arguments);
        if (is_new || arguments.n)
            vec_push(&d->delta.calls, (call_delta){i, is_new, arguments});
    }
    d->calls = m->calls.n;
}

const choice_delta *delta_read(delta_reader *d, const outcome *o)
{
    const api_request *r = d->request;
    choice_delta *out = &d->delta;
    const choice *c = &o->choices.at[out->index];
    const token_list *tokens = &c->rows.tokens;
    const message *m = out->message = message_read(d->reader, c);
    /* Before the first token, the prompt's scores may be incomplete. */
    if (!m->finish && !tokens->n)
        return NULL;
    out->is_first = !d->begun;
    out->content = gained(&m->content, &d->content);
    out->reasoning = gained(&m->reasoning, &d->reasoning);
    read_calls(d, m);
    out->first_token = d->tokens;
    out->text_offset = d->characters;
    for (size_t i = d->tokens; r->job.logprobs >= 0 && i < tokens->n; i++)
        d->characters += utf8_length(message_token_text(r, tokens->at[i]));
    d->tokens = tokens->n;
    bool shows_tokens = r->job.logprobs >= 0 || r->delivery.return_token_ids;
    if (!m->finish && !out->content.n && !out->reasoning.n && !out->calls.n &&
        !(shows_tokens && tokens->n > out->first_token))
        return NULL;
    d->begun = true;
    return out;
}
