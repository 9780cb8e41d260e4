#include "request/response.h"

#include "base/json_write.h"
#include "request/choice_writer.h"

static bool is_chat(const api_request *r)
{
    return r->delivery.endpoint == ENDPOINT_CHAT;
}

/* Opens the object. */
static void write_head(buf *out, const api_request *r, const response_head *head, bool streamed)
{
    const char *chat_kind = streamed ? "chat.completion.chunk" : "chat.completion";
    buf_add_char(out, '{');
    if (head->custom_id)
        jw_value(out, "custom_id", head->custom_id);
    jw_text(out, "id", head->id);
    jw_text(out, "object", is_chat(r) ? chat_kind : "text_completion");
    jw_int(out, "created", head->created);
    jw_text(out, "model", head->model);
    if (head->system_fingerprint)
        jw_text(out, "system_fingerprint", head->system_fingerprint);
}

/* Cached tokens are left out, since they depend on load. */
static void write_usage(buf *out, const api_request *r, const outcome *o, size_t reasoning_tokens)
{
    size_t prompt = job_prompt_tokens(&r->job), completion = 0;
    for (size_t i = 0; i < o->choices.n; i++)
        completion += o->choices.at[i].rows.tokens.n;
    jw_object(out, "usage");
    jw_int(out, "prompt_tokens", (int64_t)prompt);
    jw_int(out, "completion_tokens", (int64_t)completion);
    jw_int(out, "total_tokens", (int64_t)(prompt + completion));
    if (is_chat(r) && (front_end_reasons(r->front) || reasoning_tokens)) {
        jw_object(out, "completion_tokens_details");
        jw_int(out, "reasoning_tokens", (int64_t)reasoning_tokens);
        jw_object_end(out);
    }
    jw_object_end(out);
}

static void write_unenforced(buf *out, const api_request *r)
{
    if (r->delivery.unenforced.n)
        jw_raw(out, "unenforced", buf_span(&r->delivery.unenforced));
}

static void write_tail(buf *out, span audit)
{
    if (audit.n)
        jw_raw(out, "audit", audit);
    jw_object_end(out);
}

void response_write(buf *out, const api_request *r, const outcome *o, const response_head *head,
                    span audit)
{
    size_t reasoning_tokens = 0;
    write_head(out, r, head, false);
    jw_array(out, "choices");
    for (size_t i = 0; i < o->choices.n; i++) {
        choice_writer w = choice_writer_for(r, i);
        choice_writer_read(&w, o);
        choice_writer_write(&w, o, false, out);
        reasoning_tokens += w.message->reasoning_tokens;
        choice_writer_free(&w);
    }
    jw_array_end(out);
    if (is_chat(r))
        prompt_members_write(out, r, o, 0);
    write_unenforced(out, r);
    write_usage(out, r, o, reasoning_tokens);
    write_tail(out, audit);
}

typedef struct {
    choice_writer writer; /* all zeros before the choice's first update, and after its last */
    bool closed;
} streamed_choice;

struct response_stream {
    const api_request *request;
    buf head; /* how every event starts */
    streamed_choice *choices;
    size_t open; /* choices whose finish has not been sent */
    size_t reasoning_tokens;
    bool begun;
};

response_stream *response_stream_new(const api_request *r, const response_head *head)
{
    response_stream *s = mem_new(1, sizeof *s);
    s->request = r;
    s->open = job_choices(&r->job);
    s->choices = mem_new(s->open, sizeof *s->choices);
    buf_add_text(&s->head, "data: ");
    write_head(&s->head, r, head, true);
    return s;
}

void response_stream_free(response_stream *s)
{
    if (!s)
        return;
    for (size_t i = 0; i < job_choices(&s->request->job); i++)
        choice_writer_free(&s->choices[i].writer);
    free(s->choices);
    buf_free(&s->head);
    free(s);
}

static void begin_event(const response_stream *s, buf *out)
{
    buf_add_span(out, buf_span(&s->head));
    jw_array(out, "choices");
}

static void end_event(buf *out, span audit)
{
    write_tail(out, audit);
    buf_add_text(out, "\n\n");
}

static void end_choice_event(response_stream *s, const outcome *o, span audit, buf *out)
{
    jw_array_end(out);
    if (!s->begun && is_chat(s->request))
        prompt_members_write(out, s->request, o, 0);
    if (!s->begun)
        write_unenforced(out, s->request);
    if (s->request->delivery.include_usage)
        jw_null(out, "usage");
    end_event(out, audit);
    s->begun = true;
}

/* OpenAI's client lists the choices in the order in which they first appear, and counts twice the
 * logprobs that any but the first appears with. */
static bool introduces_choices(const api_request *r)
{
    return is_chat(r) && job_choices(&r->job) > 1;
}

static void introduce_choices(response_stream *s, const outcome *o, buf *out)
{
    for (size_t i = 0; i < job_choices(&s->request->job); i++) {
        begin_event(s, out);
        choice_role_write(out, i);
        end_choice_event(s, o, span_of(""), out);
    }
}

static void send_choice(response_stream *s, const outcome *o, size_t index, span audit, buf *out)
{
    streamed_choice *c = &s->choices[index];
    if (!c->writer.reader) {
        c->writer = choice_writer_for(s->request, index);
        c->writer.introduced = introduces_choices(s->request);
    }
    if (!choice_writer_read(&c->writer, o))
        return;
    if (!s->begun && introduces_choices(s->request))
        introduce_choices(s, o, out);
    begin_event(s, out);
    choice_writer_write(&c->writer, o, true, out);
    end_choice_event(s, o, audit, out);
    if (c->writer.message->finish) {
        s->reasoning_tokens += c->writer.message->reasoning_tokens;
        s->open--;
        c->closed = true;
        choice_writer_free(&c->writer);
    }
}

void response_stream_update(response_stream *s, const outcome *so_far, size_t choice_index,
                            buf *out)
{
    bool is_last = s->open == 1 && so_far->choices.at[choice_index].finish != FINISH_NONE;
    if (!s->choices[choice_index].closed && !is_last)
        send_choice(s, so_far, choice_index, span_of(""), out);
}

void response_stream_end(response_stream *s, const outcome *o, span audit, buf *out)
{
    bool with_usage = s->request->delivery.include_usage;
    for (size_t i = 0; i < o->choices.n; i++)
        if (!s->choices[i].closed)
            send_choice(s, o, i, s->open == 1 && !with_usage ? audit : span_of(""), out);
    if (with_usage) {
        begin_event(s, out);
        jw_array_end(out);
        write_usage(out, s->request, o, s->reasoning_tokens);
        end_event(out, audit);
    }
    buf_add_text(out, "data: [DONE]\n\n");
}
