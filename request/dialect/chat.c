/* OpenAI's chat completions. */
#include "base/json_write.h"
#include "request/dialect/logprobs.h"
#include "request/dialect/openai.h"

static const char chunk_object[] = "chat.completion.chunk";

/* ---- A choice ---- */

static void write_scored(buf *out, const api_request *r, scored_token t)
{
    span bytes = vocab_bytes(r->front->vocab, t.token);
    token_name_write(out, "token", r, t.token);
    logprob_write(out, "logprob", t.logprob);
    jw_array(out, "bytes");
    for (size_t i = 0; i < bytes.n; i++)
        jw_int(out, NULL, (uint8_t)bytes.at[i]);
    jw_array_end(out);
}

static void write_logprobs(buf *out, const api_request *r, const row_trace *rows, size_t first)
{
    jw_object(out, "logprobs");
    jw_array(out, "content");
    for (size_t i = first; i < rows->logprobs.n; i++) {
        scored_row row = scored_row_at(rows, i, r->job.logprobs);
        jw_object(out, NULL);
        write_scored(out, r, row.chosen);
        jw_array(out, "top_logprobs");
        for (int32_t k = 0; k < row.top_count; k++) {
            jw_object(out, NULL);
            write_scored(out, r, row.top[k]);
            jw_object_end(out);
        }
        jw_array_end(out);
        jw_object_end(out);
    }
    jw_array_end(out);
    jw_null(out, "refusal");
    jw_object_end(out);
}

static void write_calls(buf *out, const choice_delta *d, bool streamed)
{
    jw_array(out, "tool_calls");
    vec_foreach (const call_delta, gain, &d->calls) {
        const tool_call *call = &d->message->calls.at[gain->index];
        jw_object(out, NULL);
        if (streamed)
            jw_int(out, "index", (int64_t)gain->index);
        if (gain->is_new) {
            jw_text(out, "id", call->id);
            jw_text(out, "type", "function");
        }
        jw_object(out, "function");
        if (gain->is_new)
            jw_span(out, "name", buf_span(&call->name));
        jw_span(out, "arguments", gain->arguments);
        jw_object_end(out);
        jw_object_end(out);
    }
    jw_array_end(out);
}

/* OpenAI's client lists a stream's choices in the order in which they first appear, and counts
 * twice the logprobs that any but the first appears with. So several begin with only their role. */
static bool introduces_choices(const api_request *r)
{
    return job_choices(&r->job) > 1;
}

static void write_choice(buf *out, const response_state *s, const choice_delta *d, bool streamed)
{
    const api_request *r = s->request;
    jw_object(out, NULL);
    jw_int(out, "index", (int64_t)d->index);
    jw_object(out, streamed ? "delta" : "message");
    if (d->is_first && !(streamed && introduces_choices(r)))
        jw_text(out, "role", "assistant");
    if (d->content.n || (d->is_first && !d->calls.n))
        jw_span(out, "content", d->content);
    else if (d->is_first)
        jw_null(out, "content");
    if (!streamed)
        jw_null(out, "refusal");
    if (d->reasoning.n)
        jw_span(out, "reasoning", d->reasoning);
    if (d->calls.n)
        write_calls(out, d, streamed);
    jw_object_end(out);
    if (r->job.logprobs < 0)
        jw_null(out, "logprobs");
    else
        write_logprobs(out, r, &s->outcome->choices.at[d->index].rows, d->first_token);
    openai_choice_members(out, s, d);
    if (d->is_first)
        openai_prompt_ids(out, r, 0);
    jw_object_end(out);
}

static void write_whole_choice(buf *out, const response_state *s, const choice_delta *d)
{
    write_choice(out, s, d, false);
}

/* ---- The response ---- */

/* A response has these once, and a stream in its first chunk. */
static void write_request_members(buf *out, const response_state *s)
{
    openai_prompt_members(out, s, 0);
    if (s->request->delivery.unenforced.n)
        jw_raw(out, "unenforced", buf_span(&s->request->delivery.unenforced));
}

static void write_whole(const response_state *s, buf *out)
{
    openai_open(out, s, "chat.completion");
    size_t reasoning_tokens = openai_choices(out, s, write_whole_choice);
    write_request_members(out, s);
    openai_close(out, s, reasoning_tokens);
}

static void introduce_choice(const response_state *s, size_t index, buf *out)
{
    openai_open(out, s, chunk_object);
    jw_object(out, NULL);
    jw_int(out, "index", (int64_t)index);
    jw_raw(out, "delta", span_of("{\"role\":\"assistant\"}"));
    jw_null(out, "logprobs");
    jw_null(out, "finish_reason");
    jw_object_end(out);
    jw_array_end(out);
    if (index == 0)
        write_request_members(out, s);
    openai_close_chunk(out, s->request, span_of(""));
}

static void write_delta(const response_state *s, const choice_delta *d, event_list *events)
{
    bool introduces = introduces_choices(s->request);
    for (size_t i = 0; !s->begun && introduces && i < job_choices(&s->request->job); i++)
        introduce_choice(s, i, event_begin(events, NULL));
    buf *out = event_begin(events, NULL);
    openai_open(out, s, chunk_object);
    write_choice(out, s, d, true);
    jw_array_end(out);
    if (!s->begun && !introduces)
        write_request_members(out, s);
    openai_close_chunk(out, s->request, s->audit);
}

static void write_end(const response_state *s, event_list *events)
{
    openai_usage_chunk(events, s, chunk_object);
}

const api_dialect chat_dialect = {.name = "chat",
                                  .path = "/v1/chat/completions",
                                  .asks_in = "messages",
                                  .answers_in = "choices",
                                  .converses = true,
                                  .read = openai_read,
                                  .write_whole = write_whole,
                                  .write_delta = write_delta,
                                  .write_end = write_end,
                                  .end_mark = "[DONE]",
                                  .logprob_bytes = 56,
                                  .spelling_bytes = 4};
