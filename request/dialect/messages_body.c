#include "request/dialect/messages_body.h"

#include "base/json_field.h"
#include "base/json_write.h"
#include "request/dialect/translation.h"

/* The last four cannot change the output. */
static const char own_fields[] =
    "messages, system, stop_sequences, tools, tool_choice, thinking, output_config, output_format, "
    "context_management, cache_control, inference_geo, speed, diagnostics";

static const unsupported_field refused[] = {
    {"container", NULL, "run code in the client, as a tool"},
    {"mcp_servers", NULL, "call them from the client, and offer their tools in tools"},
    {"thread", NULL, "no conversation is kept here, so send all of it in messages"},
    {"compaction", NULL, "shorten messages before sending them"},
    {0},
};

/* Claude Code puts a line for Anthropic's billing in a first block of its own. It is no
 * instruction, and since it changes, it would keep the prompt from ever being cached. */
static status read_system(translation *t, const json_t *body, buf *text, diag *err)
{
    TRY(translation_text(body, "system", "text", text, err));
    span all = buf_span(text);
    span first = json_span(json_member(json_array_get(json_member(body, "system"), 0), "text"));
    bool bills = span_starts_with(first, span_of("x-anthropic-billing-header:")) &&
                 !memchr(first.at, '\n', first.n);
    size_t skipped = bills ? MIN(first.n + 1, all.n) : 0;
    if (all.n > skipped)
        translation_add_turn(t, "system", (span){all.at + skipped, all.n - skipped});
    return OK;
}

static status read_call(translation *t, const json_t *block, diag *err)
{
    span id, name;
    json_t *input = NULL;
    TRY(translation_string(block, "id", &id, err));
    TRY(translation_string(block, "name", &name, err));
    TRY(field_typed(block, "input", JSON_OBJECT, &input, err));
    buf arguments = {0};
    if (input)
        jw_value(&arguments, NULL, input);
    translation_add_call(t, id, name, buf_span(&arguments));
    buf_free(&arguments);
    return OK;
}

static status read_answer_block(translation *t, const json_t *block, diag *err)
{
    const char *type = "text";
    span text;
    TRY(field_word(block, "type", "text, thinking, tool_use", &type, err));
    if (strcmp(type, "tool_use") == 0)
        return read_call(t, block, err);
    TRY(translation_string(block, type, &text, err));
    (strcmp(type, "text") == 0 ? translation_add_answer : translation_add_thought)(t, text);
    return OK;
}

static status read_result(translation *t, const json_t *block, diag *err)
{
    span id;
    buf text = {0};
    TRY(translation_string(block, "tool_use_id", &id, err));
    status s = translation_text(block, "content", "text", &text, err);
    translation_add_result(t, id, buf_span(&text));
    buf_free(&text);
    return s;
}

/* Each result is a turn of its own, and so is each run of text between them. */
static status read_user_blocks(translation *t, const json_t *blocks, buf *text, diag *err)
{
    const json_t *block;
    size_t i, run = 0;
    json_array_foreach (blocks, i, block) {
        bool is_result = json_member_is(block, "type", "tool_result");
        if (is_result && run)
            translation_add_turn(t, "user", buf_span(text));
        run = is_result ? 0 : run + 1;
        if (run > 1)
            buf_add_char(text, '\n');
        else
            buf_truncate(text, 0);
        TRY(field_within(is_result ? read_result(t, block, err)
                                   : translation_part(block, "text, tool_result", text, err),
                         err, "content[%zu]", i));
    }
    if (run || !json_array_size(blocks))
        translation_add_turn(t, "user", buf_span(text));
    return OK;
}

/* `text` is empty, and for its own use. */
static status read_message(translation *t, const json_t *turn, buf *text, diag *err)
{
    const json_t *content = json_member(turn, "content"), *block;
    const char *role = NULL;
    size_t i;
    TRY(field_word(turn, "role", "user, assistant, system", &role, err));
    if (!role || !content)
        return diag_field(err, role ? "content" : "role", "a message needs a role and content");
    if (json_member(turn, "tool_calls"))
        return diag_field(err, "tool_calls", "tool_calls is a chat's; send tool_use blocks");
    bool answers = strcmp(role, "assistant") == 0;
    translation_end_answer(t);
    if (json_is_array(content) && strcmp(role, "user") == 0)
        return read_user_blocks(t, content, text, err);
    if (json_is_array(content) && answers) {
        t->answering = true;
        json_array_foreach (content, i, block)
            TRY(field_within(read_answer_block(t, block, err), err, "content[%zu]", i));
        return OK;
    }
    TRY(translation_text(turn, "content", "text", text, err));
    if (answers)
        translation_add_answer(t, buf_span(text));
    else
        translation_add_turn(t, role, buf_span(text));
    return OK;
}

static status read_conversation(translation *t, const json_t *body, buf *text, diag *err)
{
    const json_t *turns = json_member(body, "messages"), *turn;
    size_t i;
    if (!json_array_size(turns))
        return diag_field(err, "messages", "messages must be a list of one or more messages");
    TRY(read_system(t, body, text, err));
    json_array_foreach (turns, i, turn) {
        buf_truncate(text, 0);
        TRY(field_within(read_message(t, turn, text, err), err, "messages[%zu]", i));
    }
    /* A last message of the assistant's is the start of its answer. */
    if (!t->content.n && !t->reasoning.n && !t->calls) {
        t->answering = false;
        buf_free(&t->content);
    } else if (t->content.n && !t->calls && !json_member(t->request, "continue_final_message")) {
        json_object_set_new(t->request, "continue_final_message", json_true());
    }
    return OK;
}

static status read_tool(translation *t, const json_t *tool, diag *err)
{
    const char *type = "custom";
    TRY(field_text(tool, "type", SIZE_MAX, &type, err));
    if (strcmp(type, "custom") != 0)
        return diag_field(err, "type",
                          "a tool of type \"%.64s\" is not supported; turn it off in the client, "
                          "or offer it with a name and an input_schema, for the client to run",
                          type);
    return translation_add_tool(t, json_span(json_member(tool, "name")), tool, "input_schema", err);
}

static status read_choice(translation *t, const json_t *chosen, diag *err)
{
    const char *type = "auto";
    bool just_one = false;
    span name;
    TRY(fields_only(chosen, "type, name, disable_parallel_tool_use", err));
    TRY(field_word(chosen, "type", "auto, any, tool, none", &type, err));
    TRY(field_bool(chosen, "disable_parallel_tool_use", &just_one, err));
    TRY(translation_set(t, "parallel_tool_calls", just_one ? json_false() : NULL,
                        "disable_parallel_tool_use", err));
    if (strcmp(type, "tool") != 0)
        return translation_set(t, "tool_choice",
                               json_string(strcmp(type, "any") == 0 ? "required" : type), "type",
                               err);
    TRY(translation_string(chosen, "name", &name, err));
    return translation_set(t, "tool_choice", translation_named_tool(name), "name", err);
}

static status read_thinking(translation *t, const json_t *thinking, diag *err)
{
    const char *type = "adaptive", *display = "summarized";
    json_t *given = NULL;
    TRY(fields_only(thinking, "type, budget_tokens, display", err));
    TRY(field_word(thinking, "type", "enabled, adaptive, disabled", &type, err));
    TRY(field_word(thinking, "display", "summarized, omitted", &display, err));
    if (strcmp(type, "disabled") == 0) { /* whatever the effort */
        json_object_set_new(t->request, "reasoning_effort", json_string("none"));
        return OK;
    }
    if (strcmp(display, "omitted") == 0)
        TRY(translation_set(t, "include_reasoning", json_false(), "display", err));
    if (strcmp(type, "enabled") == 0) {
        TRY(field_typed(t->request, "chat_template_kwargs", JSON_OBJECT, &given, err));
        json_t *variables = json_pack("{sb}", "enable_thinking", true);
        json_object_update(variables, given);
        json_object_set_new(t->request, "chat_template_kwargs", variables);
    }
    return translation_set(t, "thinking_token_budget",
                           json_incref(json_member(thinking, "budget_tokens")), "budget_tokens",
                           err);
}

static status read_format(translation *t, const json_t *format, diag *err)
{
    const char *type;
    json_t *made = NULL;
    TRY(field_word(format, "type", "json_schema", &type, err));
    TRY(translation_schema_format(format, &made, err));
    return translation_set(t, "response_format", made, "schema", err);
}

static status read_output_config(translation *t, const json_t *config, diag *err)
{
    TRY(fields_only(config, "format, effort", err));
    if (json_member(config, "format"))
        TRY(field_within(read_format(t, json_member(config, "format"), err), err, "format"));
    return translation_set(t, "reasoning_effort", json_incref(json_member(config, "effort")),
                           "effort", err);
}

/* Claude Code sends the one edit that changes nothing. */
static status check_edits(translation *t, const json_t *management, diag *err)
{
    (void)t;
    json_t *edits = NULL, *edit;
    size_t i;
    TRY(fields_only(management, "edits", err));
    TRY(field_typed(management, "edits", JSON_ARRAY, &edits, err));
    json_array_foreach (edits, i, edit)
        if (!span_starts_with(json_span(json_member(edit, "type")), span_of("clear_thinking")) ||
            !(json_member_is(edit, "keep", "all") ||
              json_member_is(json_member(edit, "keep"), "type", "all")))
            return diag_field(err, "edits",
                              "a conversation is never edited here; shorten messages before "
                              "sending them");
    return OK;
}

static status translate(translation *t, const json_t *body, diag *err)
{
    static const struct {
        const char *name;
        status (*read)(translation *t, const json_t *value, diag *err);
    } options[] = {{"tool_choice", read_choice},
                   {"output_format", read_format},
                   {"output_config", read_output_config},
                   {"thinking", read_thinking},
                   {"context_management", check_edits}};
    json_t *tools = NULL, *value;
    size_t i;
    buf text = {0};
    status s = read_conversation(t, body, &text, err);
    buf_free(&text);
    TRY(s);
    TRY(field_typed(body, "tools", JSON_ARRAY, &tools, err));
    json_array_foreach (tools, i, value)
        TRY(field_within(read_tool(t, value, err), err, "tools[%zu]", i));
    for (i = 0; i < COUNT_OF(options); i++)
        if ((value = json_member(body, options[i].name)))
            TRY(field_within(options[i].read(t, value, err), err, "%s", options[i].name));
    /* Clients must send max_tokens, and choose it and the effort for Anthropic's models. */
    if (!json_member(t->request, "fit_to_model"))
        json_object_set_new(t->request, "fit_to_model", json_true());
    value = json_member(body, "stop_sequences");
    bool is_none = json_is_array(value) && !json_array_size(value);
    return translation_set(t, "stop", is_none ? NULL : json_incref(value), "stop_sequences", err);
}

status messages_read(const api_dialect *self, const json_t *body, json_t **request, diag *err)
{
    return translation_run(self, own_fields, refused, translate, body, request, err);
}

/* By anything that a chat would refuse. */
bool messages_claims(const json_t *body)
{
    const json_t *turns = json_member(body, "messages"), *turn, *block;
    size_t i, k;
    bool has_sign = json_member(body, "system") || json_member(body, "stop_sequences") ||
                    json_member(body, "thinking") || json_member(body, "output_config") ||
                    json_member(json_array_get(json_member(body, "tools"), 0), "input_schema");
    json_array_foreach (turns, i, turn)
        json_array_foreach (json_member(turn, "content"), k, block)
            has_sign |= word_listed("thinking, tool_use, tool_result",
                                    json_span(json_member(block, "type")));
    return turns && has_sign;
}

const field_spelling messages_spellings[] = {{"stop", "stop_sequences"},
                                             {"thinking_token_budget", "thinking.budget_tokens"},
                                             {"response_format", "output_config.format"},
                                             {"reasoning_effort", "output_config.effort"},
                                             {0}};
