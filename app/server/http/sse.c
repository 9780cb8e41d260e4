#include "app/server/http/sse.h"

static const char EVENT_END[] = "\n\n";

static void add_lead(buf *out, const char *name)
{
    if (name)
        buf_printf(out, "event: %s\n", name);
    buf_add_text(out, "data: ");
}

void sse_add(buf *out, span data)
{
    add_lead(out, NULL);
    buf_add_span(out, data);
    buf_add_text(out, EVENT_END);
}

/* Puts `bytes` just before `end`, and returns where they start. */
static char *put_before(char *end, span bytes)
{
    return memmove(end - bytes.n, bytes.at, bytes.n);
}

buf sse_frame(event_list *events)
{
    buf text = events->json, lead = {0};
    size_t end = text.n;
    vec_foreach (const stream_event, e, &events->list) { /* only to make the room */
        add_lead(&text, e->name);
        buf_add_text(&text, EVENT_END);
    }
    for (size_t i = events->list.n, framed = text.n; i--;) {
        const stream_event *e = &events->list.at[i];
        buf_truncate(&lead, 0);
        add_lead(&lead, e->name);
        char *at = put_before(text.at + framed, span_of(EVENT_END));
        at = put_before(at, (span){text.at + e->start, end - e->start});
        framed = (size_t)(put_before(at, buf_span(&lead)) - text.at);
        end = e->start;
    }
    buf_free(&lead);
    events->json = (buf){0};
    event_list_free(events);
    return text;
}

size_t sse_count(span framed)
{
    size_t n = 0;
    for (size_t i = 1; i < framed.n; i++)
        n += framed.at[i - 1] == '\n' && framed.at[i] == '\n';
    return n;
}
