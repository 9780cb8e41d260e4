#include "pipeline/api/conversation.h"

#include "base/json_write.h"
#include "pipeline/api/context.h"
#include "pipeline/api/tools.h"
#include "pipeline/policy/field.h"

enum { MAX_MESSAGES = 1 << 16 };

static void set_text(json_t *object, const char *key, span text)
{
    json_object_set_new(object, key, json_stringn_nocheck(text.at, text.n));
}

static status add_part(const json_t *part, buf *out, diag *err)
{
    const char *type = "text";
    TRY(field_word(part, "type", "text, refusal", &type, err));
    if (!json_is_string(json_member(part, type)))
        return diag_field(err, type, "%s must be a string", type);
    buf_add_span(out, json_span(json_member(part, type)));
    return OK;
}

/* Templates take a list of parts for no text at all, so the parts are joined, a line each. */
static status join_content(const json_t *content, buf *out, diag *err)
{
    const json_t *part;
    size_t i;
    if (content && !json_is_string(content) && !json_is_array(content))
        return diag_field(err, "content", "content must be a string or a list of text parts");
    buf_add_span(out, json_span(content));
    json_array_foreach (content, i, part) {
        buf_add_text(out, i ? "\n" : "");
        TRY(field_within(add_part(part, out, err), err, "content[%zu]", i));
    }
    return OK;
}

/* The API sends arguments as JSON text, and templates want the object. */
static status parse_arguments(json_t *call, json_allowance *room, diag *err)
{
    json_t *function = json_member(call, "function"), *parsed;
    const json_t *arguments = json_member(function, "arguments");
    if (!json_is_string(json_member(function, "name")))
        return diag_field(err, "function.name", "function.name must be a string");
    if (json_is_object(arguments))
        return OK;
    if (arguments && !json_is_string(arguments))
        return diag_field(err, "function.arguments", "function.arguments must be JSON text");
    span text = json_span(arguments);
    TRY(field_within(
        json_parse_within(room, text.n ? text : span_of("{}"), JSON_AS_SENT, &parsed, err), err,
        "function.arguments"));
    json_object_set_new(function, "arguments", parsed);
    return OK;
}

/* Templates ask whether a member is there, so one that says nothing goes. */
static void drop_empty_members(json_t *message)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(message, next, key, value)
    {
        if (json_is_null(value) || (json_is_array(value) && !json_array_size(value)))
            json_object_del(message, key);
    }
}

/* Clients have three names for earlier reasoning, and templates read one of the first two. */
static void alias_reasoning(json_t *message)
{
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    json_t *thought = NULL;
    for (size_t i = 0; !thought && i < COUNT_OF(names); i++)
        thought = json_member(message, names[i]);
    for (size_t i = 0; thought && i < 2; i++)
        if (!json_member(message, names[i]))
            json_object_set(message, names[i], thought);
}

static status tidy_message(const front_end *f, json_t *message, json_allowance *room, diag *err)
{
    const char *role = NULL;
    json_t *calls = NULL, *call;
    size_t i;
    TRY(field_word(message, "role", "system, developer, user, assistant, tool", &role, err));
    if (!role)
        return diag_field(err, "role", "a message must be an object with a role");
    if (strcmp(role, "assistant") != 0 && !json_member(message, "content"))
        return diag_field(err, "content", "a %s message needs content", role);
    if (json_member(message, "function_call") || json_member(message, "audio"))
        return diag_set(err, ERR_BAD_INPUT, "function_call and audio are not supported");
    if (strcmp(role, "developer") == 0 && !front_end_template_has(f, false, "developer"))
        set_text(message, "role", span_of("system"));
    drop_empty_members(message);
    alias_reasoning(message);

    TRY(field_typed(message, "tool_calls", JSON_ARRAY, &calls, err));
    json_array_foreach (calls, i, call)
        TRY(field_within(parse_arguments(call, room, err), err, "tool_calls[%zu]", i));
    buf text = {0};
    status s = join_content(json_member(message, "content"), &text, err);
    set_text(message, "content", buf_span(&text));
    buf_free(&text);
    return s;
}

static bool has_role(const json_t *message, const char *role)
{
    return span_is(json_span(json_member(message, "role")), role);
}

/* Writes a message's calls, or a tool's result, into its text. */
static void spell_out_tool_use(json_t *message)
{
    const call_syntax *syntax = call_syntax_of(TOOLS_UNTAUGHT);
    const json_t *calls = json_member(message, "tool_calls"), *call;
    bool is_result = has_role(message, "tool");
    buf text = {0}, arguments = {0};
    size_t i;
    buf_add_text(&text, is_result ? "<tool_response>\n" : "");
    buf_add_span(&text, json_span(json_member(message, "content")));
    buf_add_text(&text, is_result ? "\n</tool_response>" : "");
    json_array_foreach (calls, i, call) {
        const json_t *function = json_member(call, "function");
        buf_truncate(&arguments, 0);
        jw_value(&arguments, NULL, json_member(function, "arguments"));
        buf_add_text(&text, text.n ? syntax->between : "");
        call_write(&text, syntax, json_span(json_member(function, "name")), buf_span(&arguments));
    }
    set_text(message, "content", buf_span(&text));
    json_object_del(message, "tool_calls");
    if (is_result)
        set_text(message, "role", span_of("user"));
    buf_free(&text);
    buf_free(&arguments);
}

/* For a template that would drop the tools: describes them in the system message. */
static void teach_tools(json_t *messages, const json_t *tools)
{
    if (!has_role(json_array_get(messages, 0), "system"))
        json_array_insert_new(messages, 0, json_pack("{ss}", "role", "system"));
    json_t *system = json_array_get(messages, 0), *tool;
    buf text = {0};
    size_t i;
    buf_add_span(&text, json_span(json_member(system, "content")));
    buf_printf(&text, "%sYou can call these functions:\n", text.n ? "\n\n" : "");
    json_array_foreach (tools, i, tool) {
        jw_value(&text, NULL, json_member(tool, "function"));
        buf_add_char(&text, '\n');
    }
    buf_add_text(&text,
                 "\nTo call one, write its name and a JSON object of arguments like this:\n");
    call_write(&text, call_syntax_of(TOOLS_UNTAUGHT), span_of("NAME"), span_of("ARGUMENTS"));
    set_text(system, "content", buf_span(&text));
    buf_free(&text);
}

static status read_options(const front_end *f, const json_t *body, chat_input *input, diag *err)
{
    static const char *const reserved[] = {"messages", "tools", "documents",
                                           "add_generation_prompt", "continue_final_message"};
    json_t *documents = NULL;
    TRY(field_bool(body, "continue_final_message", &input->continue_final_message, err));
    input->add_generation_prompt = !input->continue_final_message;
    TRY(field_bool(body, "add_generation_prompt", &input->add_generation_prompt, err));
    if (input->add_generation_prompt && input->continue_final_message)
        return diag_field(err, "continue_final_message",
                          "continue_final_message and add_generation_prompt cannot both be true");
    TRY(field_typed(body, "documents", JSON_ARRAY, &documents, err));
    if (json_array_size(documents) && !front_end_template_has(f, input->tools, "documents"))
        return diag_field(err, "documents", "this model's chat template does not read documents");
    input->documents = documents;
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (json_object_get(input->kwargs, reserved[i]))
            return diag_field(err, "chat_template_kwargs",
                              "chat_template_kwargs cannot set %s, which is a field of its own",
                              reserved[i]);
    return OK;
}

static status render(const front_end *f, json_t *messages, chat_input *input, buf *out, diag *err)
{
    json_t *message;
    size_t i;
    json_allowance room = {.mebibytes = API_MAX_TREE_MIB};
    json_array_foreach (messages, i, message) {
        TRY(field_within(tidy_message(f, message, &room, err), err, "messages[%zu]", i));
        if (f->tools == TOOLS_UNTAUGHT)
            spell_out_tool_use(message);
    }
    if (f->tools == TOOLS_UNTAUGHT && input->tools) {
        teach_tools(messages, input->tools);
        input->tools = NULL;
    }
    input->messages = messages;
    if (chat_template_render(f->chat_template, input, out, err) == OK)
        return OK;
    /* A model with no usable template still serves completions, so the fault is the request's. */
    diag cause = *err;
    return diag_field(err, "messages", "messages: %s", cause.message);
}

status conversation_render(const front_end *f, const json_t *body, const json_t *tools,
                           const json_t *kwargs, int64_t clock_ms, buf *out, diag *err)
{
    chat_input input = {.tools = tools, .kwargs = kwargs, .clock_unix_ms = clock_ms};
    size_t count = json_array_size(json_member(body, "messages"));
    if (count < 1 || count > MAX_MESSAGES)
        return diag_field(err, "messages", "messages must be a list of 1 to %d messages",
                          MAX_MESSAGES);
    TRY(read_options(f, body, &input, err));
    json_t *messages = json_deep_copy(json_member(body, "messages"));
    status s = render(f, messages, &input, out, err);
    json_decref(messages);
    return s;
}
