#include "request/dialect/responses_body.h"

#include "base/json_field.h"
#include "base/json_write.h"
#include "request/dialect/translation.h"
#include "request/tools.h"

#define SEND_HISTORY "no conversation is kept here, so send all its items in input"
#define TEXT_PARTS "input_text, output_text, text, refusal"

/* The last four cannot change the output. */
static const char own_fields[] =
    "input, instructions, max_output_tokens, tools, tool_choice, text, reasoning, include, "
    "stream_options, max_tool_calls, client_metadata, storage_routing";

static const unsupported_field refused[] = {
    {"previous_response_id", NULL, SEND_HISTORY},
    {"conversation", NULL, SEND_HISTORY},
    {"background", NULL, "wait for the response, stream it, or use `verbatim run --input`"},
    {"prompt", NULL, "no prompt is kept here, so send its text as instructions"},
    {"context_management", NULL, "shorten input before sending it"},
    {"truncation", "\"disabled\"", "shorten input, or set truncate_prompt_tokens"},
    {"top_logprobs", "0", "/v1/chat/completions has logprobs"},
    {0},
};

/* A function's name in the prompt. `space` may be empty. */
static status read_name(const json_t *named, span space, buf *out, diag *err)
{
    span name = json_span(json_member(named, "name"));
    if (!is_simple_name(name, TOOL_MAX_NAME, "_-") ||
        (space.n && !is_simple_name(space, TOOL_MAX_NAME, "_-")))
        return diag_field(err, "name",
                          "a name or a namespace must be 1 to %d letters, digits and _-",
                          TOOL_MAX_NAME);
    if (space.n)
        buf_printf(out, "%s%c", space.at, NAMESPACE_MARK);
    buf_add_span(out, name);
    return OK;
}

static span namespace_of(const json_t *named)
{
    return json_span(json_member(named, "namespace"));
}

static status read_message(translation *t, const json_t *item, buf *text, diag *err)
{
    const char *role = NULL;
    TRY(field_word(item, "role", "system, developer, user, assistant", &role, err));
    if (!role || !json_member(item, "content"))
        return diag_field(err, role ? "content" : "role", "a message needs a role and content");
    TRY(translation_text(item, "content", TEXT_PARTS, text, err));
    if (strcmp(role, "assistant") != 0) {
        translation_add_turn(t, role, buf_span(text));
        return OK;
    }
    if (t->texts && !t->calls)
        translation_end_answer(t);
    translation_add_answer(t, buf_span(text));
    return OK;
}

static status read_reasoning_item(translation *t, const json_t *item, buf *text, diag *err)
{
    TRY(translation_text(item, "content", "reasoning_text, text", text, err));
    if (!text->n)
        TRY(translation_text(item, "summary", "summary_text", text, err));
    if (text->n && (t->texts || t->calls))
        translation_end_answer(t);
    translation_add_thought(t, buf_span(text));
    return OK;
}

/* `text` is empty, and for its own use. */
static status read_item(translation *t, const json_t *item, buf *text, diag *err)
{
    bool is_bare_id = json_member(item, "id") && !json_member(item, "role");
    const char *type = is_bare_id ? "item_reference" : "message";
    span id, arguments;
    TRY(field_text(item, "type", SIZE_MAX, &type, err));
    if (strcmp(type, "message") == 0)
        return read_message(t, item, text, err);
    if (strcmp(type, "reasoning") == 0)
        return read_reasoning_item(t, item, text, err);
    if (strcmp(type, "function_call") == 0) {
        TRY(translation_string(item, "call_id", &id, err));
        TRY(read_name(item, namespace_of(item), text, err));
        TRY(translation_string(item, "arguments", &arguments, err));
        translation_add_call(t, id, buf_span(text), arguments);
        return OK;
    }
    if (strcmp(type, "function_call_output") == 0) {
        TRY(translation_string(item, "call_id", &id, err));
        TRY(translation_text(item, "output", TEXT_PARTS, text, err));
        translation_add_result(t, id, buf_span(text));
        return OK;
    }
    if (strcmp(type, "item_reference") == 0)
        return diag_field(err, "type", "no item is kept here, so send the item in place of its id");
    return diag_field(err, "type",
                      "type \"%.64s\" is not supported; say it as a message, reasoning, a "
                      "function_call or a function_call_output",
                      type);
}

static status read_input(translation *t, const json_t *body, diag *err)
{
    const json_t *input = json_member(body, "input");
    json_t *instructions = NULL;
    TRY(field_typed(body, "instructions", JSON_STRING, &instructions, err));
    if (json_span(instructions).n)
        translation_add_turn(t, "system", json_span(instructions));
    if (json_is_string(input))
        translation_add_turn(t, "user", json_span(input));
    else if (!json_is_array(input) || (!json_array_size(input) && !json_span(instructions).n))
        return diag_field(err, "input", "input must be a string or a list of items");
    buf text = {0};
    status s = OK;
    for (size_t i = 0; s == OK && i < json_array_size(input); i++) {
        buf_truncate(&text, 0);
        s = field_within(read_item(t, json_array_get(input, i), &text, err), err, "input[%zu]", i);
    }
    buf_free(&text);
    return s;
}

static status read_function(translation *t, const json_t *tool, span space, diag *err)
{
    span type;
    TRY(translation_string(tool, "type", &type, err));
    if (!span_is(type, "function"))
        return diag_field(err, "type",
                          "a tool of type \"%.64s\" is not supported; turn it off in the client, "
                          "or offer it as a function that the client runs",
                          type.at);
    buf name = {0};
    status s = read_name(tool, space, &name, err);
    if (s == OK)
        s = translation_add_tool(t, buf_span(&name), tool, "parameters", err);
    buf_free(&name);
    return s;
}

static status read_tool(translation *t, const json_t *tool, diag *err)
{
    /* Codex offers this unasked. It may search only the server's own cache, and there is none. */
    if (json_member_is(tool, "type", "web_search") &&
        json_is_false(json_member(tool, "external_web_access")))
        return OK;
    if (!json_member_is(tool, "type", "namespace"))
        return read_function(t, tool, span_of(""), err);
    json_t *tools = NULL, *each;
    span space;
    size_t i;
    TRY(translation_string(tool, "name", &space, err));
    TRY(field_typed(tool, "tools", JSON_ARRAY, &tools, err));
    json_array_foreach (tools, i, each)
        TRY(field_within(read_function(t, each, space, err), err, "tools[%zu]", i));
    return OK;
}

static status add_chosen(const json_t *chosen, json_t *list, diag *err)
{
    const char *type;
    buf name = {0};
    TRY(field_word(chosen, "type", "function", &type, err));
    TRY(read_name(chosen, namespace_of(chosen), &name, err));
    json_array_append_new(list, translation_named_tool(buf_span(&name)));
    buf_free(&name);
    return OK;
}

static status read_choice(translation *t, json_t *chosen, diag *err)
{
    json_t *list = json_array(), *allowed = NULL, *each;
    const char *mode = "auto";
    size_t i;
    json_object_set_new(t->request, "tool_choice", list); /* which owns it for now */
    if (!json_member_is(chosen, "type", "allowed_tools")) {
        TRY(add_chosen(chosen, list, err));
        json_object_set(t->request, "tool_choice", json_array_get(list, 0));
        return OK;
    }
    TRY(field_word(chosen, "mode", "auto, required", &mode, err));
    TRY(field_typed(chosen, "tools", JSON_ARRAY, &allowed, err));
    json_array_foreach (allowed, i, each)
        TRY(field_within(add_chosen(each, list, err), err, "tools[%zu]", i));
    json_object_set_new(t->request, "tool_choice",
                        json_pack("{ss s{ss sO}}", "type", "allowed_tools", "allowed_tools", "mode",
                                  mode, "tools", list));
    return OK;
}

static status read_tools(translation *t, const json_t *body, diag *err)
{
    json_t *tools = NULL, *chosen = json_member(body, "tool_choice"), *tool;
    size_t i;
    TRY(field_typed(body, "tools", JSON_ARRAY, &tools, err));
    json_array_foreach (tools, i, tool)
        TRY(field_within(read_tool(t, tool, err), err, "tools[%zu]", i));
    if (json_is_object(chosen))
        return field_within(read_choice(t, chosen, err), err, "tool_choice");
    return translation_set(t, "tool_choice", json_incref(chosen), "tool_choice", err);
}

static status read_format(const json_t *format, json_t **out, diag *err)
{
    const char *type = "json_schema";
    TRY(field_word(format, "type", "text, json_object, json_schema", &type, err));
    if (strcmp(type, "json_schema") == 0)
        return translation_schema_format(format, out, err);
    TRY(fields_only(format, "type", err));
    *out = json_pack("{ss}", "type", type);
    return OK;
}

static status read_text_options(translation *t, const json_t *text, diag *err)
{
    const char *verbosity;
    json_t *format = NULL;
    TRY(fields_only(text, "format, verbosity", err));
    TRY(field_word(text, "verbosity", "medium", &verbosity, err));
    if (json_member(text, "format"))
        TRY(field_within(read_format(json_member(text, "format"), &format, err), err, "format"));
    return translation_set(t, "response_format", format, "format", err);
}

/* Reasoning is shown in full, so there is never a summary. */
static status read_reasoning(translation *t, const json_t *options, diag *err)
{
    const char *word;
    TRY(fields_only(options, "effort, summary, generate_summary, context, mode", err));
    TRY(field_word(options, "mode", "standard", &word, err));
    TRY(field_word(options, "context", "auto", &word, err));
    return translation_set(t, "reasoning_effort", json_incref(json_member(options, "effort")),
                           "effort", err);
}

static status translate(translation *t, const json_t *body, diag *err)
{
    const json_t *text = json_member(body, "text"), *thinking = json_member(body, "reasoning");
    json_t *include = NULL;
    TRY(field_typed(body, "include", JSON_ARRAY, &include, err));
    if (json_lists(include, "message.output_text.logprobs"))
        return diag_field(err, "include",
                          "logprobs cannot be included; /v1/chat/completions has them");
    TRY(read_input(t, body, err));
    TRY(read_tools(t, body, err));
    if (text)
        TRY(field_within(read_text_options(t, text, err), err, "text"));
    if (thinking)
        TRY(field_within(read_reasoning(t, thinking, err), err, "reasoning"));
    return translation_set(t, "max_tokens", json_incref(json_member(body, "max_output_tokens")),
                           "max_output_tokens", err);
}

status responses_read(const api_dialect *self, const json_t *body, json_t **request, diag *err)
{
    return translation_run(self, own_fields, refused, translate, body, request, err);
}

/* Embeddings have an `input` too. */
bool responses_claims(const json_t *body)
{
    static const char *const signs[] = {"instructions", "max_output_tokens",   "tools", "text",
                                        "reasoning",    "previous_response_id"};
    const json_t *input = json_member(body, "input"), *first = json_array_get(input, 0);
    bool has_sign = json_member(first, "role") || json_member(first, "type");
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        has_sign |= json_member(body, signs[i]) != NULL;
    return input && has_sign;
}

void responses_repeat(const json_t *body, buf *out)
{
    static const struct {
        const char *name, *fallback;
    } members[] = {{"instructions", "null"},
                   {"max_output_tokens", "null"},
                   {"parallel_tool_calls", "true"},
                   {"reasoning", "null"},
                   {"text", "{\"format\":{\"type\":\"text\"}}"},
                   {"tool_choice", "\"auto\""},
                   {"tools", "[]"}};
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        if (json_member(body, members[i].name))
            jw_value(out, members[i].name, json_member(body, members[i].name));
        else
            jw_raw(out, members[i].name, span_of(members[i].fallback));
    }
    const char *key;
    json_t *value;
    jw_object(out, "metadata");
    json_object_foreach (json_member(body, "metadata"), key, value)
        if (json_is_string(value)) /* all that the clients' types allow */
            jw_value(out, key, value);
    jw_object_end(out);
}

const field_spelling responses_spellings[] = {{"messages", "input"},
                                              {"max_tokens", "max_output_tokens"},
                                              {"response_format", "text.format"},
                                              {"reasoning_effort", "reasoning.effort"},
                                              {0}};
