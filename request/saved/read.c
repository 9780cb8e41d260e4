/* Rebuilds the canonical output from a saved response. Whatever a reader of the file would take for
 * part of the answer must either reach that form or be refused, or it could be forged. */
#include "request/output.h"

#include <stdio.h>

#include "base/file.h"
#include "base/json_field.h"
#include "request/dialect/dialect.h"
#include "request/saved/checks.h"
#include "request/saved/parts.h"

typedef struct {
    VEC(message) choices;
    bool chat;     /* as the first choice shows */
    json_t *parts; /* the response, or its chunks; the messages borrow from them */
    saved_response *out;
} assembly;

static const char *const beside_choices[] = {
    "the response's logprobs, token ids and fingerprints: replay its bundle, which holds the "
    "signed ones",
    "its `model`, `usage`, `created` and other members beside the choices' text, tool calls and "
    "finish reasons",
    NULL};

static const char *const beside_pooled[] = {
    "the response's `model`, `usage`, token ids and other members beside the vectors, or the "
    "results' order, scores and documents",
    NULL};

static status add_text(const json_t *object, const char *key, buf *to, diag *err)
{
    json_t *text = NULL;
    TRY(field_typed(object, key, JSON_STRING, &text, err));
    buf_add_span(to, json_span(text));
    return OK;
}

/* Only in a stream do pieces join up: in a whole response, an item is where it stands. */
static status read_index(const json_t *item, size_t place, size_t most, bool streamed, size_t *out,
                         diag *err)
{
    int32_t index = (int32_t)place;
    TRY(field_int(item, "index", 0, (int32_t)most, &index, err));
    *out = (size_t)index;
    return streamed || *out == place ? OK : diag_set(err, ERR_CHECK_FAILED, "it is out of order");
}

static status add_call(const json_t *item, size_t place, bool streamed, message *m, diag *err)
{
    const json_t *function = json_member(item, "function");
    const char *id = NULL, *type;
    size_t index;
    TRY(read_index(item, place, m->calls.n, streamed, &index, err));
    TRY(field_word(item, "type", "function", &type, err));
    while (m->calls.n <= index)
        vec_push(&m->calls, (tool_call){0});
    tool_call *call = &m->calls.at[index];
    TRY(field_text(item, "id", sizeof call->id - 1, &id, err));
    if (id && *id && call->id[0] && strcmp(id, call->id) != 0)
        return diag_set(err, ERR_CHECK_FAILED, "a call has two ids");
    if (id && *id)
        snprintf(call->id, sizeof call->id, "%s", id);
    TRY(add_text(function, "name", &call->name, err));
    return add_text(function, "arguments", &call->arguments, err);
}

static status add_message(const json_t *part, bool streamed, message *m, diag *err)
{
    const json_t *thought = json_member(part, "reasoning");
    const json_t *renamed = json_member(part, "reasoning_content"); /* by some gateways */
    json_t *calls = NULL, *item;
    size_t i;
    if (json_member(part, "role") && !span_is(json_span(json_member(part, "role")), "assistant"))
        return diag_set(err, ERR_CHECK_FAILED, "its role is not assistant");
    if (thought && renamed && !json_equal(thought, renamed))
        return diag_set(err, ERR_CHECK_FAILED, "its reasoning and reasoning_content differ");
    TRY(saved_require_none(part, "refusal, function_call, audio", err));
    TRY(add_text(part, "content", &m->content, err));
    TRY(add_text(part, thought ? "reasoning" : "reasoning_content", &m->reasoning, err));
    TRY(field_typed(part, "tool_calls", JSON_ARRAY, &calls, err));
    json_array_foreach (calls, i, item)
        TRY(field_within(add_call(item, i, streamed, m, err), err, "tool_calls[%zu]", i));
    return OK;
}

static status add_choice(assembly *a, const json_t *item, size_t place, diag *err)
{
    const json_t *whole = json_member(item, "message"), *delta = json_member(item, "delta");
    bool chat = whole || delta;
    size_t index;
    if ((!chat && !json_member(item, "text")) || (a->choices.n && a->chat != chat))
        return diag_set(err, ERR_BAD_INPUT, "it needs text, or a message, as the others have");
    a->chat = chat;
    /* A completion's chunk looks like a whole response. */
    bool streamed = !whole && (delta || json_array_size(a->parts) > 1);
    TRY(read_index(item, place, JOB_MAX_PROMPTS * JOB_MAX_SAMPLES - 1, streamed, &index, err));
    while (a->choices.n <= index)
        vec_push(&a->choices, (message){0});
    message *m = &a->choices.at[index];
    if (m->finish)
        return diag_set(err, ERR_CHECK_FAILED, "choice %zu goes on after it has finished", index);
    TRY(field_text(item, "finish_reason", SIZE_MAX, &m->finish, err));
    if (!chat)
        return add_text(item, "text", &m->content, err);
    TRY(saved_require_none(item, whole ? "delta, text" : "text", err));
    return field_within(add_message(whole ? whole : delta, streamed, m, err), err, "%s",
                        whole ? "message" : "delta");
}

/* The dialect whose answers it lists, or NULL. Those with choices all read alike. */
static status find_dialect(const json_t *part, const api_dialect **out, diag *err)
{
    *out = NULL;
    for (size_t i = 0; i < n_dialects; i++) {
        const char *key = dialects[i]->answers_in;
        if (!key || !json_is_array(json_member(part, key)))
            continue;
        if (*out && strcmp((*out)->answers_in, key) != 0)
            return diag_set(err, ERR_CHECK_FAILED, "it has both %s and %s, as was never sent",
                            (*out)->answers_in, key);
        *out = dialects[i];
    }
    return OK;
}

static status add_part(assembly *a, const json_t *part, diag *err)
{
    const json_t *choices = json_member(part, "choices"), *item;
    const api_dialect *dialect;
    json_t *audit = NULL;
    const char *id = NULL;
    size_t i;
    TRY(find_dialect(part, &dialect, err));
    if (!dialect && json_member(json_member(part, "response"), "body"))
        return diag_set(err, ERR_BAD_INPUT, "it is Batch output; save one line's response.body");
    if (!dialect)
        return diag_set(err, ERR_BAD_INPUT, "it has no choices%s",
                        json_member(part, "error") ? ", only an error" : ", data or results");
    TRY(saved_require_none(part, "output, output_text, content", err)); /* another dialect's */
    TRY(field_text(part, "id", SIZE_MAX, &id, err));
    TRY(field_typed(part, "audit", JSON_OBJECT, &audit, err));
    if (id && a->out->id && strcmp(id, a->out->id) != 0)
        return diag_set(err, ERR_BAD_INPUT, "it belongs to a second response; save each by itself");
    if (!a->out->id)
        a->out->id = str_copy(id);
    if (audit) {
        json_decref(a->out->audit);
        a->out->audit = json_incref(audit);
    }
    a->out->not_covered = dialect->read_output ? beside_pooled : beside_choices;
    if (dialect->read_output)
        return json_array_size(a->parts) == 1
                   ? dialect->read_output(part, &a->out->output, err)
                   : diag_set(err, ERR_BAD_INPUT, "it is a whole response; save each by itself");
    json_array_foreach (choices, i, item)
        TRY(field_within(add_choice(a, item, i, err), err, "choices[%zu]", i));
    return OK;
}

static span trimmed(span text)
{
    return span_trim(text, " \t\r");
}

/* A line's chunk; empty if it has none, as blank lines, comments and other fields do not. */
static span chunk_text(span line)
{
    static const char *const others[] = {":", "event:", "id:", "retry:"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (span_starts_with(line, span_of(others[i])))
            return span_of("");
    if (span_starts_with(line, span_of("data:")))
        line = trimmed((span){line.at + 5, line.n - 5});
    return span_is(line, "[DONE]") ? span_of("") : line;
}

/* Some readers go by an event's name, and would pass over a delta that is named a ping. A gateway
 * may write `message`, which is what no name means. */
static status check_event_name(span name, const json_t *chunk, diag *err)
{
    const json_t *type = json_member(chunk, "type");
    return saved_require(!type || !name.n || span_is(name, "message") ||
                             span_equal(name, json_span(type)),
                         "event's name", err);
}

static status parse_lines(span text, json_t *parts, diag *err)
{
    json_allowance room = {.mebibytes = JSON_MAX_TREE_MIB};
    span name = span_of(""); /* of the next chunk's event */
    for (size_t at = 0, number = 1; at < text.n; number++) {
        const char *end = memchr(text.at + at, '\n', text.n - at);
        span line = {text.at + at, end ? (size_t)(end - text.at) - at : text.n - at};
        at += line.n + 1;
        line = trimmed(line);
        span chunk = chunk_text(line);
        json_t *part;
        if (span_starts_with(line, span_of("event:")))
            name = trimmed((span){line.at + 6, line.n - 6});
        if (!chunk.n)
            continue;
        if (json_parse_within(&room, chunk, JSON_KEEP_LONG, &part, err) != OK)
            return diag_prefix(err, "line %zu", number);
        json_array_append_new(parts, part);
        TRY(field_within(check_event_name(name, part, err), err, "line %zu", number));
        name.n = 0;
    }
    return OK;
}

static status parse_parts(span text, json_t *parts, diag *err)
{
    json_t *whole;
    if (json_parse(text, JSON_KEEP_LONG, &whole, err) == OK) {
        if (json_is_array(whole))
            json_array_extend(parts, whole);
        else
            json_array_append(parts, whole);
        json_decref(whole);
        return OK;
    }
    /* If not even one line is a chunk, the first complaint is the one that helps. */
    diag as_whole = *err;
    status s = parse_lines(skip_byte_order_mark(text), parts, err);
    if (s != OK && !json_array_size(parts))
        *err = as_whole;
    return s;
}

static status assemble(assembly *a, span text, diag *err)
{
    const json_t *part;
    size_t i;
    TRY(parse_parts(text, a->parts, err));
    if (saved_is_responses(json_array_get(a->parts, 0)))
        return saved_read_responses(a->parts, a->out, err);
    if (saved_is_messages(json_array_get(a->parts, 0)))
        return saved_read_messages(a->parts, text.n, a->out, err);
    json_array_foreach (a->parts, i, part) {
        status s = add_part(a, part, err);
        if (json_array_size(a->parts) > 1)
            field_within(s, err, "chunk %zu", i + 1);
        TRY(s);
    }
    if (a->out->output.n) /* its dialect's own */
        return OK;
    if (!a->choices.n)
        return diag_set(err, ERR_BAD_INPUT, "it has no choices");
    output_write_messages(&a->out->output, a->choices.at, a->choices.n, a->chat);
    return OK;
}

status saved_response_read(span text, saved_response *out, diag *err)
{
    *out = (saved_response){0};
    assembly a = {.parts = json_array(), .out = out};
    status s = assemble(&a, text, err);
    for (size_t i = 0; i < a.choices.n; i++)
        message_free(&a.choices.at[i]);
    vec_free(&a.choices);
    json_decref(a.parts);
    if (s != OK)
        saved_response_free(out);
    return s;
}

void saved_response_free(saved_response *s)
{
    buf_free(&s->output);
    free(s->id);
    json_decref(s->audit);
    *s = (saved_response){0};
}
