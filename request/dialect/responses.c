/* OpenAI's Responses (docs/reference/dialects.md): its answers, whole and as events. */
#include "request/dialect/responses.h"

#include "base/json_write.h"
#include "request/dialect/responses_body.h"

/* ---- Items ---- */

const responses_item responses_items[] = {
    [PART_REASONING] = {"reasoning", "rs", "reasoning_text", "text",
                        "response.reasoning_text.delta", "response.reasoning_text.done"},
    [PART_TEXT] = {"message", "msg", "output_text", "text", "response.output_text.delta",
                   "response.output_text.done"},
    [PART_CALL] = {"function_call", "fc", NULL, "arguments",
                   "response.function_call_arguments.delta",
                   "response.function_call_arguments.done"},
};

const responses_ending *responses_ending_of(const char *finish)
{
    static const responses_ending endings[] = {
        {"stop", "completed", "response.completed", NULL, NULL},
        {"tool_calls", "completed", "response.completed", NULL, NULL},
        {"length", "incomplete", "response.incomplete", "max_output_tokens", NULL},
        {"cancelled", "cancelled", "response.failed", NULL, "the request was cancelled"},
        {"failed", "failed", "response.failed", NULL, "the request failed"},
    };
    size_t i = 0;
    while (i + 1 < COUNT_OF(endings) && strcmp(endings[i].finish, finish) != 0)
        i++;
    return &endings[i];
}

char *responses_item_id(const char *response_id, part_kind kind, size_t index)
{
    return str_format("%s_%s_%zu", responses_items[kind].id_prefix, response_id, index);
}

const char *responses_item_status(const char *finish, part_kind kind, bool is_last)
{
    bool whole = !is_last || strcmp(finish, "tool_calls") == 0 ||
                 (strcmp(finish, "stop") == 0 && kind != PART_CALL);
    return whole ? "completed" : "incomplete";
}

static part_kind kind_at(const parts_view *v, size_t index)
{
    return v->parts->list.at[index].kind;
}

static void write_item_id(buf *out, const char *key, const parts_view *v, size_t index)
{
    char *id = responses_item_id(v->state->head.id, kind_at(v, index), index);
    jw_text(out, key, id);
    free(id);
}

static void write_part(buf *out, const char *key, const parts_view *v, size_t index)
{
    jw_object(out, key);
    jw_text(out, "type", responses_items[kind_at(v, index)].part_type);
    jw_span(out, "text", part_text(v, index));
    if (kind_at(v, index) == PART_TEXT)
        jw_members(out, span_of("\"annotations\":[],\"logprobs\":[]"));
    jw_object_end(out);
}

static void write_call(buf *out, const tool_call *call, span arguments)
{
    span name = buf_span(&call->name);
    const char *mark = memchr(name.at, NAMESPACE_MARK, name.n);
    size_t skipped = mark ? (size_t)(mark - name.at) + 1 : 0;
    jw_text(out, "call_id", call->id);
    if (mark)
        jw_span(out, "namespace", (span){name.at, skipped - 1});
    jw_span(out, "name", (span){name.at + skipped, name.n - skipped});
    jw_span(out, "arguments", arguments);
}

/* With no `state`, it has only just been opened. */
static void write_item(buf *out, const char *key, const parts_view *v, size_t index,
                       const char *state)
{
    const answer_part *p = &v->parts->list.at[index];
    jw_object(out, key);
    write_item_id(out, "id", v, index);
    jw_text(out, "type", responses_items[p->kind].type);
    jw_text(out, "status", state ? state : "in_progress");
    if (p->kind == PART_CALL) {
        write_call(out, &v->message->calls.at[p->call], part_text(v, index));
    } else {
        jw_members(out,
                   span_of(p->kind == PART_TEXT ? "\"role\":\"assistant\"" : "\"summary\":[]"));
        jw_array(out, "content");
        if (state)
            write_part(out, NULL, v, index);
        jw_array_end(out);
    }
    jw_object_end(out);
}

/* ---- The response ---- */

static void write_head(const response_state *s, buf *out)
{
    jw_text(out, "id", s->head.id);
    jw_text(out, "object", "response");
    jw_int(out, "created_at", s->head.created);
    jw_text(out, "model", s->head.model);
    jw_f32(out, "temperature", s->request->job.sampling.temperature);
    jw_f32(out, "top_p", s->request->job.sampling.top_p);
    jw_members(out, buf_span(&s->request->delivery.repeated));
}

/* Cached tokens depend on load, so none are shown. */
static void write_usage(const parts_view *v, buf *out)
{
    size_t in = job_prompt_tokens(&v->state->request->job);
    size_t made = v->state->outcome->choices.at[0].rows.tokens.n;
    buf_printf(out,
               ",\"usage\":{\"input_tokens\":%zu,\"input_tokens_details\":{\"cached_tokens\":0,"
               "\"cache_write_tokens\":0},\"output_tokens\":%zu,\"output_tokens_details\":{"
               "\"reasoning_tokens\":%zu},\"total_tokens\":%zu}",
               in, made, v->message->reasoning_tokens, in + made);
}

static void write_response(const parts_view *v, buf *out)
{
    const char *finish = v->message->finish;
    const responses_ending *ending = responses_ending_of(finish);
    write_head(v->state, out);
    jw_text(out, "status", ending->status);
    if (ending->error)
        buf_printf(out, ",\"error\":{\"code\":\"server_error\",\"message\":\"%s\"}", ending->error);
    else
        jw_null(out, "error");
    if (ending->incomplete_reason)
        buf_printf(out, ",\"incomplete_details\":{\"reason\":\"%s\"}", ending->incomplete_reason);
    else
        jw_null(out, "incomplete_details");
    jw_array(out, "output");
    for (size_t i = 0, n = v->parts->list.n; i < n; i++)
        write_item(out, NULL, v, i, responses_item_status(finish, kind_at(v, i), i + 1 == n));
    jw_array_end(out);
    write_usage(v, out);
    if (parts_open_audit(v, out))
        jw_object_end(out);
}

static void write_whole(const response_state *s, buf *out)
{
    parts_write_whole(s, out, write_response);
}

/* ---- Events ---- */

static buf *open_event(const parts_view *v, const char *type)
{
    buf *out = event_begin(v->events, type);
    buf_printf(out, "{\"type\":\"%s\",\"sequence_number\":%zu", type, v->parts->events++);
    return out;
}

static void send_item(const parts_view *v, const char *type, size_t index, const char *state)
{
    buf *out = open_event(v, type);
    jw_int(out, "output_index", (int64_t)index);
    write_item(out, "item", v, index, state);
    jw_object_end(out);
}

static buf *open_item_event(const parts_view *v, const char *type, size_t index)
{
    buf *out = open_event(v, type);
    write_item_id(out, "item_id", v, index);
    jw_int(out, "output_index", (int64_t)index);
    if (kind_at(v, index) != PART_CALL)
        jw_int(out, "content_index", 0);
    return out;
}

static void send_part(const parts_view *v, const char *type, size_t index)
{
    if (kind_at(v, index) == PART_CALL)
        return;
    buf *out = open_item_event(v, type, index);
    write_part(out, "part", v, index);
    jw_object_end(out);
}

static void send_text(const parts_view *v, const char *type, size_t index, const char *key,
                      span text)
{
    buf *out = open_item_event(v, type, index);
    jw_span(out, key, text);
    if (kind_at(v, index) == PART_TEXT)
        jw_raw(out, "logprobs", span_of("[]"));
    jw_object_end(out);
}

static void open_item(const parts_view *v, size_t index)
{
    send_item(v, "response.output_item.added", index, NULL);
    send_part(v, "response.content_part.added", index);
}

static void extend_item(const parts_view *v, size_t index, span text)
{
    send_text(v, responses_items[kind_at(v, index)].delta_event, index, "delta", text);
}

static void close_item(const parts_view *v, size_t index, bool is_last)
{
    const responses_item *item = &responses_items[kind_at(v, index)];
    send_text(v, item->done_event, index, item->text_key, part_text(v, index));
    send_part(v, "response.content_part.done", index);
    send_item(v, "response.output_item.done", index,
              responses_item_status(v->message->finish, kind_at(v, index), is_last));
}

static void send_beginning(const parts_view *v, const char *type)
{
    buf *out = open_event(v, type);
    jw_object(out, "response");
    write_head(v->state, out);
    buf_add_text(out, ",\"status\":\"in_progress\",\"error\":null,\"incomplete_details\":null,"
                      "\"output\":[],\"usage\":null}}");
}

static void write_delta(const response_state *s, const choice_delta *d, event_list *events)
{
    parts_view v = {s, d->message, s->parts, events};
    if (!s->begun) {
        send_beginning(&v, "response.created");
        send_beginning(&v, "response.in_progress");
    }
    parts_follow(&v, d, &(part_events){open_item, extend_item, close_item});
    if (!d->message->finish)
        return;
    buf *out = open_event(&v, responses_ending_of(d->message->finish)->event);
    jw_object(out, "response");
    write_response(&v, out);
    buf_add_text(out, "}}");
}

static void write_error_event(const api_error *e, size_t events_before, event_list *events)
{
    buf *out = open_event(
        &(parts_view){.parts = &(answer_parts){.events = events_before}, .events = events},
        "error");
    jw_text(out, "code", e->code ? e->code : e->type);
    jw_text(out, "message", e->message);
    jw_text(out, "param", e->param);
    jw_object_end(out);
}

const api_dialect responses_dialect = {.name = "responses",
                                       .path = "/v1/responses",
                                       .asks_in = "input",
                                       .claims = responses_claims,
                                       .converses = true,
                                       .has_one_choice = true,
                                       .read = responses_read,
                                       .spellings = responses_spellings,
                                       .repeat = responses_repeat,
                                       .write_whole = write_whole,
                                       .write_delta = write_delta,
                                       .write_error_event = write_error_event,
                                       .more_copies = 4};
