#include "request/output.h"

#include "base/json_write.h"
#include "request/dialect/dialect.h"

static void write_message(buf *out, const message *m)
{
    jw_object(out, "message");
    jw_span(out, "content", buf_span(&m->content));
    jw_span(out, "reasoning", buf_span(&m->reasoning));
    jw_array(out, "tool_calls");
    for (size_t i = 0; i < m->calls.n; i++) {
        const tool_call *call = &m->calls.at[i];
        jw_object(out, NULL);
        jw_text(out, "id", call->id);
        jw_span(out, "name", buf_span(&call->name));
        jw_span(out, "arguments", buf_span(&call->arguments));
        jw_object_end(out);
    }
    jw_array_end(out);
    jw_object_end(out);
}

static void write_choice(buf *out, size_t index, const message *m, bool chat)
{
    jw_object(out, NULL);
    jw_int(out, "index", (int64_t)index);
    if (chat)
        write_message(out, m);
    else
        jw_span(out, "text", buf_span(&m->content));
    jw_text(out, "finish_reason", m->finish ? m->finish : "");
    jw_object_end(out);
}

void output_write(buf *out, const api_request *r, const outcome *o)
{
    if (r->delivery.dialect->write_output) {
        r->delivery.dialect->write_output(r, o, out);
        return;
    }
    buf_add_text(out, "{\"choices\":[");
    for (size_t i = 0; i < o->choices.n; i++) {
        message_reader *reader = message_reader_new(r, i);
        write_choice(out, i, message_read(reader, &o->choices.at[i]),
                     r->delivery.dialect->converses);
        message_reader_free(reader);
    }
    buf_add_text(out, "]}");
}

void output_write_messages(buf *out, const message *messages, size_t n, bool chat)
{
    buf_add_text(out, "{\"choices\":[");
    for (size_t i = 0; i < n; i++)
        write_choice(out, i, &messages[i], chat);
    buf_add_text(out, "]}");
}
