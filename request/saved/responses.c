/* A saved response of OpenAI's Responses. A stream's last event has the whole response, so that is
 * read, and every other event is held against it. */
#include "request/dialect/responses.h"
#include "base/json_field.h"
#include "request/dialect/responses_body.h"
#include "request/saved/checks.h"
#include "request/saved/parts.h"

typedef struct {
    const json_t *json;
    part_kind kind;
    span text;
    size_t streamed; /* how much of the text deltas have given */
} saved_item;

typedef struct {
    message message;
    VEC(saved_item) items;
    size_t opened; /* items, by the events so far */
    saved_response *out;
} reading;

bool saved_is_responses(const json_t *first)
{
    return json_member_is(first, "object", "response") ||
           span_starts_with(json_span(json_member(first, "type")), span_of("response."));
}

/* ---- The whole response ---- */

static status read_part(const json_t *part, part_kind kind, span *text, diag *err)
{
    *text = json_span(json_member(part, "text"));
    TRY(saved_require_text(part, "type", responses_items[kind].part_type, err));
    TRY(saved_require_span(part, "text", *text, err));
    TRY(saved_require_none(part, "annotations, logprobs, refusal", err));
    return saved_require_parsed(part, "parsed", *text, err);
}

/* An item that has only been opened may have no part. */
static status read_item(const json_t *json, bool just_opened, saved_item *out, diag *err)
{
    part_kind kind = PART_REASONING;
    while (kind < PART_CALL && !json_member_is(json, "type", responses_items[kind].type))
        kind++;
    *out = (saved_item){json, kind, json_span(json_member(json, "arguments")), 0};
    TRY(saved_require_text(json, "type", responses_items[kind].type, err));
    TRY(saved_require_text(json, "role", kind == PART_TEXT ? "assistant" : NULL, err));
    TRY(saved_require_none(json, "summary, encrypted_content, phase, caller, async", err));
    if (kind == PART_CALL) {
        TRY(saved_require_none(json, "content", err));
        TRY(saved_require_span(json, "arguments", out->text, err));
        return saved_require_parsed(json, "parsed_arguments", out->text, err);
    }
    const json_t *content = json_member(json, "content");
    TRY(saved_require_none(json, "call_id, namespace, name, arguments", err));
    TRY(saved_require(json_array_size(content) == !just_opened, "content", err));
    return just_opened ? OK : read_part(json_array_get(content, 0), kind, &out->text, err);
}

static status add_call(const saved_item *item, message *m, diag *err)
{
    const json_t *space = json_member(item->json, "namespace");
    span name = json_span(json_member(item->json, "name"));
    span first = space ? json_span(space) : name; /* the name is cut at its first mark */
    TRY(saved_require(!memchr(first.at, NAMESPACE_MARK, first.n), "name", err));
    TRY(saved_add_call(item->json, "call_id", m, err));
    tool_call *call = &m->calls.at[m->calls.n - 1];
    if (space) {
        buf_add_span(&call->name, first);
        buf_add_char(&call->name, NAMESPACE_MARK);
    }
    buf_add_span(&call->name, name);
    buf_add_span(&call->arguments, item->text);
    return OK;
}

static status add_item(reading *r, const json_t *json, bool is_last, diag *err)
{
    message *m = &r->message;
    saved_item item;
    TRY(read_item(json, false, &item, err));
    char *id = responses_item_id(r->out->id, item.kind, r->items.n);
    status s = saved_require_text(json, "id", id, err);
    free(id);
    TRY(s);
    TRY(saved_require_text(json, "status", responses_item_status(m->finish, item.kind, is_last),
                           err));
    /* Or a text could be cut in two, and a reader of the first item misled. */
    TRY(saved_require(!r->items.n || item.kind == PART_CALL ||
                          (item.kind == PART_TEXT && r->items.at[r->items.n - 1].kind != PART_TEXT),
                      "place", err));
    vec_push(&r->items, item);
    if (item.kind == PART_CALL)
        return add_call(&item, m, err);
    buf_add_span(item.kind == PART_TEXT ? &m->content : &m->reasoning, item.text);
    return OK;
}

/* The object `key` has `text` as its member `inner`; with NULL, there is no such object. */
static status require_note(const json_t *response, const char *key, const char *inner,
                           const char *text, diag *err)
{
    const json_t *note = json_member(response, key);
    return saved_require(text ? json_member_is(note, inner, text) : !note, key, err);
}

static status read_response(reading *r, const json_t *response, diag *err)
{
    const responses_ending *ending = responses_ending_of(r->message.finish);
    const json_t *output = json_member(response, "output"), *item;
    size_t i;
    TRY(saved_require_none(response, "choices, data, results, content", err));
    TRY(saved_require_text(response, "status", ending->status, err));
    TRY(require_note(response, "incomplete_details", "reason", ending->incomplete_reason, err));
    TRY(require_note(response, "error", "message", ending->error, err));
    TRY(saved_require(json_array_size(output), "output", err));
    json_array_foreach (output, i, item)
        TRY(field_within(add_item(r, item, i + 1 == json_array_size(output), err), err,
                         "output[%zu]", i));
    if (json_member(response, "output_text"))
        TRY(saved_require_span(response, "output_text", buf_span(&r->message.content), err));
    return saved_require_parsed(response, "output_parsed", buf_span(&r->message.content), err);
}

/* ---- Events ---- */

static status check_item_event(const json_t *shown, const saved_item *item, bool just_opened,
                               diag *err)
{
    static const char *const same[] = {"type", "id", "call_id", "namespace", "name"};
    saved_item read;
    TRY(read_item(shown, just_opened, &read, err));
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        const json_t *a = json_member(shown, same[i]), *b = json_member(item->json, same[i]);
        TRY(saved_require(a == b || json_equal(a, b), same[i], err));
    }
    TRY(saved_require_text(shown, "status",
                           just_opened ? "in_progress" : json_member_text(item->json, "status"),
                           err));
    return saved_require(span_equal(read.text, just_opened ? span_of("") : item->text), "item",
                         err);
}

static status check_delta(const json_t *event, saved_item *item, diag *err)
{
    size_t n = MIN(json_span(json_member(event, "delta")).n, item->text.n - item->streamed);
    TRY(saved_require_span(event, "delta", (span){item->text.at + item->streamed, n}, err));
    item->streamed += n;
    if (!json_member(event, "snapshot")) /* which OpenAI's client adds */
        return OK;
    return saved_require_span(event, "snapshot", (span){item->text.at, item->streamed}, err);
}

static status check_event(reading *r, const json_t *event, diag *err)
{
    span type = json_span(json_member(event, "type")), text;
    if (span_is(type, "response.created") || span_is(type, "response.in_progress")) {
        const json_t *begun = json_member(event, "response");
        TRY(saved_require_text(begun, "id", r->out->id, err));
        TRY(saved_require_text(begun, "status", "in_progress", err));
        return saved_require_none(begun, "output, output_text, error, incomplete_details", err);
    }
    bool opens = span_is(type, "response.output_item.added");
    int64_t index = -1;
    r->opened += opens;
    json_whole(json_member(event, "output_index"), &index);
    TRY(saved_require(r->opened && r->opened <= r->items.n && (size_t)index == r->opened - 1,
                      "output_index", err));
    saved_item *item = &r->items.at[index];
    const responses_item *names = &responses_items[item->kind];
    if (opens || span_is(type, "response.output_item.done"))
        return check_item_event(json_member(event, "item"), item, opens, err);
    TRY(saved_require_text(event, "item_id", json_member_text(item->json, "id"), err));
    TRY(saved_require(!json_number_value(json_member(event, "content_index")), "content_index",
                      err));
    TRY(saved_require_none(event, "logprobs, name", err));
    if (span_is(type, names->delta_event))
        return check_delta(event, item, err);
    if (span_is(type, names->done_event)) {
        TRY(saved_require_parsed(event, "parsed", item->text, err));
        return saved_require_span(event, names->text_key, item->text, err);
    }
    opens = span_is(type, "response.content_part.added");
    TRY(saved_require(names->part_type && (opens || span_is(type, "response.content_part.done")),
                      "type", err));
    TRY(read_part(json_member(event, "part"), item->kind, &text, err));
    return saved_require(span_equal(text, opens ? span_of("") : item->text), "part", err);
}

/* `last` is the place of the event that has the whole response. */
static status check_events(reading *r, const json_t *events, size_t last, diag *err)
{
    const responses_ending *ending = responses_ending_of(r->message.finish);
    TRY(saved_require_text(json_array_get(events, last), "type", ending->event, err));
    TRY(saved_require(last + 1 == json_array_size(events) || ending->error, "error", err));
    for (size_t i = 0; i < last; i++)
        TRY(field_within(check_event(r, json_array_get(events, i), err), err, "event %zu", i + 1));
    vec_foreach (const saved_item, item, &r->items)
        if (last && (r->opened < r->items.n || item->streamed < item->text.n))
            return diag_set(err, ERR_CHECK_FAILED, "its events lack a part of its output");
    return OK;
}

static status read_all(reading *r, const json_t *events, diag *err)
{
    size_t last = json_array_size(events) - 1;
    last -= last && json_member_is(json_array_get(events, last), "type", "error");
    const json_t *event = json_array_get(events, last);
    bool streamed = last || !json_member_is(event, "object", "response");
    const json_t *response = streamed ? json_member(event, "response") : event;
    if (!response || (streamed && json_member_is(response, "status", "in_progress") &&
                      !json_member(response, "audit")))
        return diag_set(err, ERR_BAD_INPUT,
                        "it does not end with the event that has the whole response; save one "
                        "response, or all of one stream");
    TRY(saved_keep_proof(response, json_member(response, "audit"), r->out, &r->message.finish,
                         err));
    if (!r->out->audit)
        return OK;
    TRY(read_response(r, response, err));
    TRY(streamed ? check_events(r, events, last, err)
                 : saved_require(json_array_size(events) == 1, "error", err));
    output_write_messages(&r->out->output, &r->message, 1, true);
    return OK;
}

status saved_read_responses(const json_t *events, saved_response *out, diag *err)
{
    static const char *const not_covered[] = {
        PARTS_BITS_NOT_COVERED,
        "its `model`, `usage`, `created_at`, what it repeats of the request, such as "
        "`instructions` and `tools`, and other members beside its `output` and `status`",
        PARTS_ORDER_NOT_COVERED, NULL};
    reading r = {.out = out};
    out->not_covered = not_covered;
    status s = read_all(&r, events, err);
    message_free(&r.message);
    vec_free(&r.items);
    return s;
}
