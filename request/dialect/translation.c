#include "request/dialect/translation.h"

#include "base/json_field.h"
#include "base/json_write.h"
#include "request/tools.h"

/* What a chat has, but these dialects say otherwise or cannot show. */
static const char chat_only[] =
    "messages, logprobs, top_logprobs, prompt_logprobs, return_tokens_as_token_ids, "
    "response_format, reasoning_effort, max_completion_tokens, stream_options";

static bool is_empty(const json_t *value)
{
    return json_is_null(value) || json_is_false(value) ||
           (json_is_string(value) && !json_string_length(value)) ||
           (json_is_array(value) && !json_array_size(value)) ||
           (json_is_object(value) && !json_object_size(value));
}

static status keep_field(const api_dialect *dialect, const unsupported_field *refused,
                         const char *name, json_t *value, json_t *request, diag *err)
{
    for (const unsupported_field *f = refused; f->name; f++)
        if (strcmp(name, f->name) == 0)
            return is_empty(value) ? OK : openai_check_off(f, value, err);
    if (!word_listed(chat_only, span_of(name)))
        json_object_set(request, name, value);
    else if (!is_empty(value))
        return diag_field(err, name,
                          "%s does not belong in a %s request; /v1/chat/completions has it", name,
                          dialect->name);
    return OK;
}

static status keep_extensions(const api_dialect *dialect, const char *own,
                              const unsupported_field *refused, const json_t *body, json_t *request,
                              diag *err)
{
    const char *name;
    json_t *value, *checked;
    json_object_foreach ((json_t *)body, name, value)
        if (!json_is_null(value) && !word_listed(own, span_of(name)))
            TRY(keep_field(dialect, refused, name, value, request, err));
    TRY(openai_read(dialect, request, &checked, err));
    json_decref(checked);
    return OK;
}

status translation_run(const api_dialect *dialect, const char *own,
                       const unsupported_field *refused,
                       status (*translate)(translation *t, const json_t *body, diag *err),
                       const json_t *body, json_t **request, diag *err)
{
    translation t = {.request = json_object()};
    status s = keep_extensions(dialect, own, refused, body, t.request, err);
    json_object_set_new(t.request, "messages", json_array());
    if (s == OK)
        s = translate(&t, body, err);
    translation_end_answer(&t);
    if (s == OK)
        *request = t.request;
    else
        json_decref(t.request);
    return s;
}

status translation_set(translation *t, const char *field, json_t *value, const char *written,
                       diag *err)
{
    if (!value)
        return OK;
    const json_t *given = json_member(t->request, field);
    bool differs = given && !json_equal(given, value);
    json_object_set_new(t->request, field, value);
    return differs ? diag_field(err, written, "%s and %s differ; give only one", written, field)
                   : OK;
}

/* ---- Text ---- */

status translation_string(const json_t *object, const char *key, span *out, diag *err)
{
    *out = json_span(json_member(object, key));
    if (!json_is_string(json_member(object, key)))
        return diag_field(err, key, "%s must be a string", key);
    return OK;
}

status translation_part(const json_t *part, const char *types, buf *out, diag *err)
{
    span type, text;
    TRY(translation_string(part, "type", &type, err));
    if (!word_listed(types, type))
        return diag_field(err, "type",
                          "type \"%.64s\" is not supported here, only: %s. Models read only text; "
                          "send the text of an image or a file",
                          type.at, types);
    TRY(translation_string(part, span_is(type, "refusal") ? "refusal" : "text", &text, err));
    buf_add_span(out, text);
    return OK;
}

status translation_text(const json_t *object, const char *key, const char *types, buf *out,
                        diag *err)
{
    const json_t *content = json_member(object, key), *part;
    size_t i;
    if (content && !json_is_string(content) && !json_is_array(content))
        return diag_field(err, key, "%s must be a string or a list of text parts", key);
    buf_add_span(out, json_span(content));
    json_array_foreach (content, i, part) {
        buf_add_text(out, i ? "\n" : "");
        TRY(field_within(translation_part(part, types, out, err), err, "%s[%zu]", key, i));
    }
    return OK;
}

/* ---- Turns ---- */

static json_t *add_message(translation *t, const char *role, span text)
{
    json_t *turn = json_pack("{ss}", "role", role);
    json_set_span(turn, "content", text);
    json_array_append_new(json_member(t->request, "messages"), turn);
    return turn;
}

void translation_end_answer(translation *t)
{
    if (!t->answering)
        return;
    json_t *turn = add_message(t, "assistant", buf_span(&t->content));
    if (t->reasoning.n)
        json_set_span(turn, "reasoning", buf_span(&t->reasoning));
    if (t->calls)
        json_object_set_new(turn, "tool_calls", t->calls);
    buf_free(&t->content);
    buf_free(&t->reasoning);
    *t = (translation){.request = t->request};
}

void translation_add_turn(translation *t, const char *role, span text)
{
    translation_end_answer(t);
    add_message(t, role, text);
}

void translation_add_result(translation *t, span call_id, span text)
{
    translation_end_answer(t);
    json_set_span(add_message(t, "tool", text), "tool_call_id", call_id);
}

/* Text after a call is the rest of a text that a stream had to break off. */
void translation_add_answer(translation *t, span text)
{
    t->answering = true;
    buf_add_text(&t->content, t->texts++ && !t->calls ? "\n" : "");
    buf_add_span(&t->content, text);
}

void translation_add_thought(translation *t, span text)
{
    if (!text.n)
        return;
    t->answering = true;
    buf_add_text(&t->reasoning, t->thoughts++ ? "\n" : "");
    buf_add_span(&t->reasoning, text);
}

void translation_add_call(translation *t, span id, span name, span arguments)
{
    json_t *call = json_object();
    json_set_span(call, "id", id);
    json_object_update_new(call, translation_named_tool(name));
    json_set_span(json_member(call, "function"), "arguments", arguments);
    t->answering = true;
    if (!t->calls)
        t->calls = json_array();
    json_array_append_new(t->calls, call);
}

/* ---- Tools and formats ---- */

json_t *translation_named_tool(span name)
{
    json_t *function = json_object();
    json_set_span(function, "name", name);
    return json_pack("{ss so}", "type", "function", "function", function);
}

/* Templates print a tool as it is, so its members have one order. */
status translation_add_tool(translation *t, span name, const json_t *tool, const char *schema_key,
                            diag *err)
{
    json_t *description = NULL, *schema = NULL;
    bool strict = false;
    if (!is_simple_name(name, TOOL_MAX_NAME, TOOL_NAME_SIGNS))
        return diag_field(err, "name", "name must be 1 to %d letters, digits and _-.",
                          TOOL_MAX_NAME);
    TRY(field_typed(tool, "description", JSON_STRING, &description, err));
    TRY(field_typed(tool, schema_key, JSON_OBJECT, &schema, err));
    TRY(field_bool(tool, "strict", &strict, err));
    json_t *made = translation_named_tool(name), *function = json_member(made, "function");
    if (description)
        json_object_set(function, "description", description);
    if (schema)
        json_object_set(function, "parameters", schema);
    if (strict)
        json_object_set_new(function, "strict", json_true());
    if (!json_member(t->request, "tools"))
        json_object_set_new(t->request, "tools", json_array());
    json_array_append_new(json_member(t->request, "tools"), made);
    return OK;
}

status translation_schema_format(const json_t *format, json_t **out, diag *err)
{
    json_t *schema = json_member(format, "schema");
    TRY(fields_only(format, "type, name, description, schema, strict", err));
    if (!json_is_object(schema))
        return diag_field(err, "schema", "schema must be an object");
    *out = json_pack("{ss s{ss sO}}", "type", "json_schema", "json_schema", "name", "answer",
                     "schema", schema);
    return OK;
}
