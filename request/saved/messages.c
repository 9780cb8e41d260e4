/* A saved response of Anthropic's Messages. A stream is first put together, as its client does. */
#include "request/dialect/messages.h"
#include "base/json_field.h"
#include "base/json_write.h"
#include "request/dialect/messages_input.h"
#include "request/saved/checks.h"
#include "request/saved/parts.h"

bool saved_is_messages(const json_t *first)
{
    return json_member_is(first, "type", "message") ||
           json_member_is(first, "type", "message_start");
}

static status kind_of(const json_t *block, part_kind *out, diag *err)
{
    *out = PART_REASONING;
    while (*out < PART_CALL && !json_member_is(block, "type", messages_blocks[*out].type))
        ++*out;
    return saved_require_text(block, "type", messages_blocks[*out].type, err);
}

/* Takes `input` over. */
static status require_input(const json_t *object, const char *key, json_t *input, diag *err)
{
    bool same = saved_same_value(input, json_member(object, key));
    json_decref(input);
    return saved_require(same, key, err);
}

/* ---- The whole message ---- */

static status add_block(const json_t *block, part_kind kind, const saved_response *saved,
                        message *m, diag *err)
{
    TRY(saved_require_none(block, "citations, caller, toolset_name", err));
    if (kind != PART_CALL) {
        const char *key = messages_blocks[kind].text_key;
        span text = json_span(json_member(block, key));
        TRY(saved_require_span(block, key, text, err));
        TRY(saved_require_text(block, "signature", kind == PART_TEXT ? NULL : saved->id, err));
        TRY(saved_require_none(block, kind == PART_TEXT ? "thinking, input" : "text, input", err));
        buf_add_span(kind == PART_TEXT ? &m->content : &m->reasoning, text);
        return saved_require_parsed(block, "parsed_output", text, err);
    }
    const json_t *arguments = json_array_get(json_member(saved->audit, "arguments"), m->calls.n);
    TRY(saved_require(json_is_string(arguments), "audit.arguments", err));
    TRY(saved_require_none(block, "text, thinking", err));
    TRY(saved_add_call(block, "id", m, err));
    buf_add_span(&m->calls.at[m->calls.n - 1].name, json_span(json_member(block, "name")));
    buf_add_span(&m->calls.at[m->calls.n - 1].arguments, json_span(arguments));
    return require_input(block, "input", messages_input_of(json_span(arguments)), err);
}

static status check_stop(const json_t *whole, const json_t *audit, const char *finish, diag *err)
{
    const json_t *stop = json_member(audit, "stop_reason");
    bool at_string = json_is_string(stop) && strcmp(finish, "stop") == 0;
    TRY(saved_require_text(whole, "stop_reason", messages_stop_reason(finish, at_string), err));
    return at_string ? saved_require_span(whole, "stop_sequence", json_span(stop), err)
                     : saved_require_text(whole, "stop_sequence", NULL, err);
}

static status read_blocks(const json_t *whole, const saved_response *saved, message *m, diag *err)
{
    const json_t *content = json_member(whole, "content"), *block;
    part_kind kind = PART_REASONING;
    size_t i;
    TRY(saved_require_text(whole, "type", "message", err));
    TRY(saved_require_text(whole, "role", "assistant", err));
    TRY(saved_require_none(whole, "choices, data, results, output, stop_details, container", err));
    TRY(check_stop(whole, saved->audit, m->finish, err));
    TRY(saved_require(json_array_size(content), "content", err));
    json_array_foreach (content, i, block) {
        part_kind before = kind;
        TRY(field_within(kind_of(block, &kind, err), err, "content[%zu]", i));
        /* Or a text could be cut in two, and a reader of the first block misled. */
        TRY(saved_require(!i || kind == PART_CALL || (kind == PART_TEXT && before != PART_TEXT),
                          "order of blocks", err));
        TRY(field_within(add_block(block, kind, saved, m, err), err, "content[%zu]", i));
    }
    TRY(saved_require_parsed(whole, "parsed_output", buf_span(&m->content), err));
    return saved_require(json_array_size(json_member(saved->audit, "arguments")) == m->calls.n,
                         "number of calls", err);
}

static status read_message(const json_t *whole, saved_response *out, diag *err)
{
    json_t *audit = json_member(whole, "audit");
    json_t *copy =
        json_member(json_member(json_member(whole, "usage"), "output_tokens_details"), "audit");
    message m = {0};
    TRY(saved_require(!audit || !copy || json_equal(audit, copy), "audit", err));
    TRY(saved_keep_proof(whole, audit ? audit : copy, out, &m.finish, err));
    if (!out->audit)
        return OK;
    status s = read_blocks(whole, out, &m, err);
    output_write_messages(&out->output, &m, 1, true);
    message_free(&m);
    return s;
}

/* ---- Events ---- */

typedef struct {
    json_t *whole;     /* the message so far */
    json_t *arguments; /* each call's, as its deltas spell them */
    json_t *block;     /* the open one, or NULL; it belongs to `whole` */
    part_kind kind;
    buf text;
    span last_delta;
    input_reader input; /* of that text, in a call */
    size_t parsing;     /* how many more bytes snapshots may have parsed */
    bool ended;
} assembly;

static status open_block(assembly *a, const json_t *block, diag *err)
{
    TRY(kind_of(block, &a->kind, err));
    if (a->kind == PART_CALL)
        TRY(require_input(block, "input", json_object(), err));
    else
        TRY(saved_require_text(block, messages_blocks[a->kind].text_key, "", err));
    TRY(saved_require_text(block, "signature", a->kind == PART_REASONING ? "" : NULL, err));
    a->block = json_copy((json_t *)block);
    json_array_append_new(json_member(a->whole, "content"), a->block);
    buf_truncate(&a->text, 0);
    input_reader_free(&a->input);
    return OK;
}

static status add_delta(assembly *a, const json_t *delta, diag *err)
{
    const messages_block *names = &messages_blocks[a->kind];
    if (a->kind == PART_REASONING && json_member_is(delta, "type", "signature_delta")) {
        TRY(saved_require_text(a->block, "signature", "", err));
        json_set_span(a->block, "signature", json_span(json_member(delta, "signature")));
        return OK;
    }
    a->last_delta = json_span(json_member(delta, names->text_key));
    TRY(saved_require_text(delta, "type", names->delta_type, err));
    buf_add_span(&a->text, a->last_delta);
    return saved_require_span(delta, names->text_key, a->last_delta, err);
}

/* `shown` is a client's copy of the block, or NULL. */
static status close_block(assembly *a, const json_t *shown, diag *err)
{
    static const char *const keys[] = {"type", "text", "thinking", "signature",
                                       "id",   "name", "input"};
    span text = buf_span(&a->text);
    if (a->kind == PART_CALL) {
        json_object_set_new(a->block, "input", messages_input_of(text));
        json_array_append_new(a->arguments, json_string_lossy(text));
    } else {
        json_set_span(a->block, messages_blocks[a->kind].text_key, text);
    }
    for (size_t i = 0; shown && i < COUNT_OF(keys); i++) {
        const json_t *theirs = json_member(shown, keys[i]), *ours = json_member(a->block, keys[i]);
        TRY(saved_require(theirs == ours || saved_same_value(ours, theirs), keys[i], err));
    }
    a->block = NULL;
    TRY(saved_require_none(shown, "citations, caller, toolset_name", err));
    return saved_require_parsed(shown, "parsed_output", text, err);
}

/* A true snapshot is about as long as what is parsed to check it. So only a forged file, such as
 * one with endless white space in its arguments, uses up an allowance that grows with its length.
 */
static status check_snapshot(assembly *a, const json_t *event, diag *err)
{
    size_t before = a->input.parsed;
    TRY(require_input(event, "snapshot", input_read(&a->input, buf_span(&a->text)), err));
    size_t parsed = a->input.parsed - before;
    if (parsed > a->parsing)
        return diag_set(err, ERR_BAD_INPUT,
                        "its snapshots take too long to check; save the stream without its "
                        "input_json events");
    a->parsing -= parsed;
    return OK;
}

/* Anthropic's client follows each delta with an event of its own, which says it again. */
static status check_echo(assembly *a, const json_t *event, span type, diag *err)
{
    const messages_block *names = &messages_blocks[a->kind];
    if (span_is(type, "signature"))
        return saved_require_span(event, "signature", json_span(json_member(a->block, "signature")),
                                  err);
    TRY(saved_require(span_is(type, a->kind == PART_CALL ? "input_json" : names->type), "type",
                      err));
    TRY(saved_require_span(event, names->text_key, a->last_delta, err));
    return a->kind == PART_CALL ? check_snapshot(a, event, err)
                                : saved_require_span(event, "snapshot", buf_span(&a->text), err);
}

static void copy_member(json_t *to, const json_t *from, const char *key)
{
    if (json_object_get(from, key))
        json_object_set(to, key, json_object_get(from, key));
}

static void end_message(assembly *a, const json_t *event)
{
    static const char *const keys[] = {"stop_reason", "stop_sequence", "stop_details", "container"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        copy_member(a->whole, json_member(event, "delta"), keys[i]);
    copy_member(a->whole, event, "usage");
    copy_member(a->whole, event, "audit");
    a->ended = true;
}

static status add_event(assembly *a, const json_t *event, diag *err)
{
    span type = json_span(json_member(event, "type"));
    size_t blocks = json_array_size(json_member(a->whole, "content"));
    int64_t index = -1;
    json_whole(json_member(event, "index"), &index);
    if (span_is(type, "ping"))
        return OK;
    if (!a->block && span_is(type, "message_delta")) {
        end_message(a, event);
        return OK;
    }
    if (!a->block) {
        TRY(saved_require_text(event, "type", "content_block_start", err));
        TRY(saved_require((size_t)index == blocks, "index", err));
        return open_block(a, json_member(event, "content_block"), err);
    }
    if (!span_starts_with(type, span_of("content_block_")))
        return check_echo(a, event, type, err);
    TRY(saved_require((size_t)index == blocks - 1, "index", err));
    if (span_is(type, "content_block_delta"))
        return add_delta(a, json_member(event, "delta"), err);
    TRY(saved_require_text(event, "type", "content_block_stop", err));
    return close_block(a, json_member(event, "content_block"), err);
}

/* The stream's last event, to which Anthropic's client adds its copy of the message. */
static status check_last(const assembly *a, const json_t *event, const saved_response *out,
                         diag *err)
{
    const char *type = json_member(a->whole, "stop_reason") ? "message_stop" : "error";
    TRY(saved_require_text(event, "type", type, err));
    if (!json_member(event, "message"))
        return OK;
    saved_response copy = {0};
    status s = read_message(json_member(event, "message"), &copy, err);
    if (s == OK)
        s = saved_require(strcmp(copy.id, out->id) == 0 && json_equal(copy.audit, out->audit) &&
                              span_equal(buf_span(&copy.output), buf_span(&out->output)),
                          "message", err);
    buf_free(&copy.output);
    free(copy.id);
    json_decref(copy.audit);
    return s;
}

static status read_stream(assembly *a, const json_t *events, saved_response *out, diag *err)
{
    const json_t *begun = json_member(json_array_get(events, 0), "message");
    size_t i = 1, n = json_array_size(events);
    TRY(saved_require_none(begun, "content, stop_reason, stop_sequence", err));
    json_object_update(a->whole, (json_t *)begun);
    json_object_set_new(a->whole, "content", json_array());
    for (; i < n && !a->ended; i++) {
        if (json_member_is(json_array_get(events, i), "type", "error"))
            break;
        TRY(field_within(add_event(a, json_array_get(events, i), err), err, "event %zu", i + 1));
    }
    if (!a->ended || n - i > 1)
        return diag_set(err, ERR_BAD_INPUT,
                        "it does not end with a message_delta and a message_stop; save one "
                        "message, or all of one stream");
    TRY(read_message(a->whole, out, err));
    if (!out->audit)
        return OK;
    TRY(saved_require(json_equal(a->arguments, json_member(out->audit, "arguments")),
                      "partial_json", err));
    return i < n ? field_within(check_last(a, json_array_get(events, i), out, err), err,
                                "event %zu", n)
                 : OK;
}

status saved_read_messages(const json_t *events, size_t file_bytes, saved_response *out, diag *err)
{
    static const char *const not_covered[] = {
        PARTS_BITS_NOT_COVERED,
        "its `model`, `usage` and other members beside its `content` and `stop_reason`",
        "whether a stop sequence or the model ended its turn, and which `stop_sequence`",
        PARTS_ORDER_NOT_COVERED, NULL};
    const json_t *first = json_array_get(events, 0);
    out->not_covered = not_covered;
    if (json_member_is(first, "type", "message"))
        return json_array_size(events) == 1
                   ? read_message(first, out, err)
                   : diag_set(err, ERR_BAD_INPUT, "it is a whole response; save each by itself");
    enum { PARSING_FOR_EACH_BYTE = 16 };
    assembly a = {.whole = json_object(),
                  .arguments = json_array(),
                  .parsing = PARSING_FOR_EACH_BYTE * file_bytes};
    status s = read_stream(&a, events, out, err);
    json_decref(a.whole);
    json_decref(a.arguments);
    buf_free(&a.text);
    input_reader_free(&a.input);
    return s;
}
