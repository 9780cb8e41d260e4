/* Anthropic's Messages (docs/reference/dialects.md): its answers, whole and as events. */
#include "request/dialect/messages.h"

#include "base/json_write.h"
#include "request/dialect/messages_body.h"
#include "request/dialect/messages_input.h"

/* ---- Blocks ---- */

const messages_block messages_blocks[] = {
    [PART_REASONING] = {"thinking", "thinking_delta", "thinking"},
    [PART_TEXT] = {"text", "text_delta", "text"},
    [PART_CALL] = {"tool_use", "input_json_delta", "partial_json"},
};

/* Clients drop reasoning that has no signature, so it has the id of the receipt that signs it. */
static void write_block(buf *out, const char *key, const parts_view *v, size_t index)
{
    const answer_part *p = &v->parts->list.at[index];
    jw_object(out, key);
    jw_text(out, "type", messages_blocks[p->kind].type);
    if (p->kind == PART_CALL) {
        const tool_call *call = &v->message->calls.at[p->call];
        json_t *input = messages_input_of(part_text(v, index));
        jw_text(out, "id", call->id);
        jw_span(out, "name", buf_span(&call->name));
        jw_value(out, "input", input);
        json_decref(input);
    } else {
        jw_span(out, messages_blocks[p->kind].text_key, part_text(v, index));
    }
    if (p->kind == PART_REASONING)
        jw_text(out, "signature", v->events ? "" : v->state->head.id);
    jw_object_end(out);
}

/* ---- The message ---- */

const char *messages_stop_reason(const char *finish, bool at_stop_string)
{
    if (strcmp(finish, "stop") == 0)
        return at_stop_string ? "stop_sequence" : "end_turn";
    if (strcmp(finish, "tool_calls") == 0)
        return "tool_use";
    return strcmp(finish, "length") == 0 ? "max_tokens" : NULL;
}

static void write_head(const response_state *s, buf *out)
{
    jw_text(out, "id", s->head.id);
    jw_text(out, "type", "message");
    jw_text(out, "role", "assistant");
    jw_text(out, "model", s->head.model);
}

static void write_stop(const parts_view *v, buf *out)
{
    int32_t at = v->state->outcome->choices.at[0].stop_string;
    jw_text(out, "stop_reason", messages_stop_reason(v->message->finish, at >= 0));
    if (at >= 0 && strcmp(v->message->finish, "stop") == 0)
        jw_span(out, "stop_sequence", buf_span(&v->state->request->job.stop.strings.at[at]));
    else
        jw_null(out, "stop_sequence");
}

/* What is signed is the text of each call's arguments, which `input` does not keep. */
static void write_audit(const parts_view *v, buf *out)
{
    if (!parts_open_audit(v, out))
        return;
    jw_array(out, "arguments");
    vec_foreach (const tool_call, call, &v->message->calls)
        jw_span(out, NULL, buf_span(&call->arguments));
    jw_array_end(out);
    jw_object_end(out);
}

/* Cached tokens depend on load, so none are shown. It leaves `usage` open. */
static void open_usage(const response_state *s, size_t made, buf *out)
{
    jw_object(out, "usage");
    jw_int(out, "input_tokens", (int64_t)job_prompt_tokens(&s->request->job));
    jw_int(out, "cache_creation_input_tokens", 0);
    jw_int(out, "cache_read_input_tokens", 0);
    jw_int(out, "output_tokens", (int64_t)made);
}

/* Anthropic's client builds a stream's final message from the members that it knows. It takes
 * `output_tokens_details` whole, so a copy of `audit` there reaches that message. */
static void write_ending(const parts_view *v, buf *out)
{
    open_usage(v->state, v->state->outcome->choices.at[0].rows.tokens.n, out);
    jw_object(out, "output_tokens_details");
    jw_int(out, "thinking_tokens", (int64_t)v->message->reasoning_tokens);
    if (v->events)
        write_audit(v, out);
    buf_add_text(out, "}}");
    write_audit(v, out);
}

static void write_message(const parts_view *v, buf *out)
{
    write_head(v->state, out);
    jw_array(out, "content");
    for (size_t i = 0; i < v->parts->list.n; i++)
        write_block(out, NULL, v, i);
    jw_array_end(out);
    write_stop(v, out);
    write_ending(v, out);
}

static void write_whole(const response_state *s, buf *out)
{
    parts_write_whole(s, out, write_message);
}

/* ---- Events ---- */

static buf *open_event(const parts_view *v, const char *type)
{
    buf *out = event_begin(v->events, type);
    buf_printf(out, "{\"type\":\"%s\"", type);
    return out;
}

static buf *open_block_event(const parts_view *v, const char *type, size_t index)
{
    buf *out = open_event(v, type);
    jw_int(out, "index", (int64_t)index);
    return out;
}

static void send_delta(const parts_view *v, size_t index, const char *type, const char *key,
                       span text)
{
    buf *out = open_block_event(v, "content_block_delta", index);
    jw_object(out, "delta");
    jw_text(out, "type", type);
    jw_span(out, key, text);
    buf_add_text(out, "}}");
}

static void open_block(const parts_view *v, size_t index)
{
    buf *out = open_block_event(v, "content_block_start", index);
    write_block(out, "content_block", v, index);
    jw_object_end(out);
}

static void extend_block(const parts_view *v, size_t index, span text)
{
    const messages_block *block = &messages_blocks[v->parts->list.at[index].kind];
    send_delta(v, index, block->delta_type, block->text_key, text);
}

static void close_block(const parts_view *v, size_t index, bool is_last)
{
    (void)is_last;
    if (v->parts->list.at[index].kind == PART_REASONING)
        send_delta(v, index, "signature_delta", "signature", span_of(v->state->head.id));
    jw_object_end(open_block_event(v, "content_block_stop", index));
}

static void send_start(const parts_view *v)
{
    buf *out = open_event(v, "message_start");
    jw_object(out, "message");
    write_head(v->state, out);
    jw_members(out, span_of("\"content\":[],\"stop_reason\":null,\"stop_sequence\":null"));
    open_usage(v->state, 0, out);
    buf_add_text(out, "}}}");
}

static void write_delta(const response_state *s, const choice_delta *d, event_list *events)
{
    parts_view v = {s, d->message, s->parts, events};
    if (!s->begun)
        send_start(&v);
    parts_follow(&v, d, &(part_events){open_block, extend_block, close_block});
    if (!d->message->finish)
        return;
    buf *out = open_event(&v, "message_delta");
    jw_object(out, "delta");
    write_stop(&v, out);
    jw_object_end(out);
    write_ending(&v, out);
    jw_object_end(out);
    if (messages_stop_reason(d->message->finish, false)) /* else it must not pass for the whole */
        jw_object_end(open_event(&v, "message_stop"));
}

/* ---- Errors ---- */

static void write_error(const api_error *e, buf *out)
{
    static const struct {
        int http_status;
        const char *type;
    } types[] = {{401, "authentication_error"}, {403, "permission_error"}, {404, "not_found_error"},
                 {429, "rate_limit_error"},     {503, "overloaded_error"}, {504, "timeout_error"}};
    const char *type = e->http_status < 500 ? "invalid_request_error" : "api_error";
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].http_status == e->http_status)
            type = types[i].type;
    buf_printf(out, "{\"type\":\"error\",\"error\":{\"type\":\"%s\"", type);
    jw_text(out, "message", e->message);
    /* The client's tool runner asks for a thread by default. On this code, it does without. */
    if (e->param && strcmp(e->param, "thread") == 0)
        jw_raw(out, "details", span_of("{\"error_code\":\"thread_unsupported_request\"}"));
    buf_add_text(out, "}}");
}

static void write_error_event(const api_error *e, size_t events_before, event_list *events)
{
    (void)events_before;
    write_error(e, event_begin(events, "error"));
}

const api_dialect messages_dialect = {.name = "messages",
                                      .path = "/v1/messages",
                                      .asks_in = "messages",
                                      .claims = messages_claims,
                                      .user_in_metadata = "user_id",
                                      .converses = true,
                                      .has_one_choice = true,
                                      .read = messages_read,
                                      .spellings = messages_spellings,
                                      .write_whole = write_whole,
                                      .write_delta = write_delta,
                                      .write_error = write_error,
                                      .write_error_event = write_error_event,
                                      .more_copies = 2};
