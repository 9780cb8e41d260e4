#include "request/conversation.h"

#include "base/json_field.h"
#include "base/json_write.h"
#include "request/context.h"
#include "request/fitting.h"

enum { MAX_MESSAGES = 1 << 16 };

static status add_part(const json_t *part, buf *out, diag *err)
{
    const char *type = "text";
    TRY(field_word(part, "type", "text, refusal", &type, err));
    if (!json_is_string(json_member(part, type)))
        return diag_field(err, type, "%s must be a string", type);
    buf_add_span(out, json_span(json_member(part, type)));
    return OK;
}

status conversation_text(const json_t *content, buf *out, diag *err)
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

/* The API sends arguments as JSON text, and templates want the object. Those of a call that was
 * cut off stay text. */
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
    json_allowance ample = {.mebibytes = SIZE_MAX >> 21};
    if (json_allow(&ample, text, err) != OK)
        return OK; /* a model may nest deeper than the parser does */
    TRY(field_within(json_allow(room, text, err), err, "function.arguments"));
    status s = json_parse(text.n ? text : span_of("{}"), JSON_AS_SENT, &parsed, err);
    if (s == OK)
        json_object_set_new(function, "arguments", parsed);
    return s == ERR_BAD_INPUT ? OK : s;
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
    const char *const *names = thought_names;
    json_t *thought = NULL;
    for (size_t i = 0; !thought && i < THOUGHT_NAMES; i++)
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
    if (strcmp(role, "developer") == 0 && !f->can.developer)
        json_set_span(message, "role", span_of("system"));
    drop_empty_members(message);
    alias_reasoning(message);

    TRY(field_typed(message, "tool_calls", JSON_ARRAY, &calls, err));
    json_array_foreach (calls, i, call)
        TRY(field_within(parse_arguments(call, room, err), err, "tool_calls[%zu]", i));
    buf text = {0};
    status s = conversation_text(json_member(message, "content"), &text, err);
    if (!text.n) /* a refusal stands in place of the content, and templates do not read it */
        buf_add_span(&text, json_span(json_member(message, "refusal")));
    json_set_span(message, "content", buf_span(&text));
    buf_free(&text);
    return s;
}

static status read_options(const json_t *body, chat_input *input, diag *err)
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
    input->documents = documents;
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (json_object_get(input->kwargs, reserved[i]))
            return diag_field(err, "chat_template_kwargs",
                              "chat_template_kwargs cannot set %s, which is a field of its own",
                              reserved[i]);
    return OK;
}

static status check_documents(const fitting *how, chat_input input, span prompt, diag *err)
{
    chat_prompt without = {0};
    input.documents = NULL;
    status s = fitting_render(how, &input, &without, err);
    if (s == OK && span_equal(buf_span(&without.text), prompt))
        s = diag_field(err, "documents", "this model's chat template does not read documents");
    else if (s != ERR_UNAVAILABLE)
        s = OK;
    chat_prompt_free(&without);
    return s;
}

/* Those that a template needs although it drops nothing without them. */
static repair_set standing_repairs(const front_end *f, const chat_input *input)
{
    bool text_trails = call_syntax_of(f->can.tools, false)->text_trails;
    return (f->can.tools == TOOLS_UNTAUGHT ? REPAIR_SPELL | REPAIR_TEACH : 0) |
           (text_trails && !input->continue_final_message ? REPAIR_TEXT_FIRST : 0) |
           (f->can.thought_parts ? REPAIR_THOUGHT_PART : 0);
}

static status render(const front_end *f, json_t *messages, chat_input *input, chat_prompt *out,
                     diag *err)
{
    json_t *message;
    size_t i;
    json_allowance room = {.mebibytes = API_MAX_TREE_MIB};
    json_array_foreach (messages, i, message)
        TRY(field_within(tidy_message(f, message, &room, err), err, "messages[%zu]", i));
    input->messages = messages;
    fitting how = {f->chat_template, call_syntax_for_spelling(f->can.tools),
                   .always = standing_repairs(f, input)};
    diag cause;
    status s = fitting_render(&how, input, out, &cause);
    if (s == ERR_UNAVAILABLE)
        return diag_set(err, s, "%s", cause.message);
    /* A model with no usable template still serves completions, so the fault is the request's. */
    if (s != OK)
        return diag_field(err, "messages", "messages: %s", cause.message);
    if (!json_array_size(input->documents))
        return OK;
    return check_documents(&how, *input, buf_span(&out->text), err);
}

status conversation_render(const front_end *f, const json_t *body, const json_t *tools,
                           const json_t *kwargs, int64_t clock_ms, chat_prompt *out, diag *err)
{
    chat_input input = {.tools = tools, .kwargs = kwargs, .clock_unix_ms = clock_ms};
    size_t count = json_array_size(json_member(body, "messages"));
    if (count < 1 || count > MAX_MESSAGES)
        return diag_field(err, "messages", "messages must be a list of 1 to %d messages",
                          MAX_MESSAGES);
    TRY(read_options(body, &input, err));
    json_t *messages = json_deep_copy(json_member(body, "messages"));
    status s = render(f, messages, &input, out, err);
    json_decref(messages);
    return s;
}
