#include "request/response.h"

#include "request/dialect/parts.h"

void response_write(buf *out, const api_request *r, const outcome *o, const response_head *head,
                    span audit)
{
    r->delivery.dialect->write_whole(&(response_state){r, *head, o, .audit = audit}, out);
}

typedef struct {
    delta_reader deltas; /* all zeros before the choice's first update, and after its last */
    bool closed;
} streamed_choice;

struct response_stream {
    response_state state;
    answer_parts parts;
    streamed_choice *choices;
    size_t open; /* choices whose finish has not been sent */
};

response_stream *response_stream_new(const api_request *r, const response_head *head)
{
    response_stream *s = mem_new(1, sizeof *s);
    s->state = (response_state){.request = r, .head = *head, .parts = &s->parts};
    s->open = job_choices(&r->job);
    s->choices = mem_new(s->open, sizeof *s->choices);
    return s;
}

void response_stream_free(response_stream *s)
{
    if (!s)
        return;
    for (size_t i = 0; i < job_choices(&s->state.request->job); i++)
        delta_reader_free(&s->choices[i].deltas);
    vec_free(&s->parts.list);
    free(s->choices);
    free(s);
}

static void send_choice(response_stream *s, const outcome *o, size_t index, event_list *out)
{
    const api_request *r = s->state.request;
    streamed_choice *c = &s->choices[index];
    if (c->closed)
        return;
    if (!c->deltas.reader)
        c->deltas = delta_reader_for(r, index);
    const choice_delta *d = delta_read(&c->deltas, o);
    if (!d)
        return;
    s->state.outcome = o;
    r->delivery.dialect->write_delta(&s->state, d, out);
    s->state.begun = true;
    if (index == 0) {
        buf_add_span(&out->content, d->content);
        buf_add_span(&out->reasoning, d->reasoning);
    }
    if (d->message->finish) {
        s->state.reasoning_tokens += d->message->reasoning_tokens;
        s->open--;
        c->closed = true;
        delta_reader_free(&c->deltas);
    }
}

void response_stream_update(response_stream *s, const outcome *so_far, size_t choice_index,
                            event_list *out)
{
    if (s->open > 1 || so_far->choices.at[choice_index].finish == FINISH_NONE)
        send_choice(s, so_far, choice_index, out);
}

void response_stream_end(response_stream *s, const outcome *o, span audit, event_list *out)
{
    for (size_t i = 0; i < o->choices.n; i++) {
        if (s->open == 1)
            s->state.audit = audit;
        send_choice(s, o, i, out);
    }
    const api_dialect *dialect = s->state.request->delivery.dialect;
    if (dialect->write_end)
        dialect->write_end(&s->state, out);
}
