/* Anthropic's Messages (docs/reference/dialects.md). */
#include "request/dialect/messages.h"

#include "base/json_write.h"
#include "request/dialect/translation.h"
#include "request/policy/field.h"

/* ---- Reading ---- */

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

static status read_body(const api_dialect *self, const json_t *body, json_t **request, diag *err)
{
    return translation_run(self, own_fields, refused, translate, body, request, err);
}

/* By anything that a chat would refuse. */
static bool claims(const json_t *body)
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

/* ---- Blocks ---- */

const messages_block messages_blocks[] = {
    [PART_REASONING] = {"thinking", "thinking_delta", "thinking"},
    [PART_TEXT] = {"text", "text_delta", "text"},
    [PART_CALL] = {"tool_use", "input_json_delta", "partial_json"},
};

/* `text` with `closers` after it, the last first; or NULL if that is no object. */
static json_t *parse_closed(span text, const buf *closers)
{
    buf whole = {0};
    json_t *value = NULL;
    diag ignored;
    buf_add_span(&whole, text);
    for (size_t i = closers->n; i--;)
        buf_add_char(&whole, closers->at[i]);
    json_allowance room = {.mebibytes = API_MAX_TREE_MIB};
    /* A model may write a key twice. As in the clients' parsers, the last then counts. */
    if (json_allow(&room, buf_span(&whole), &ignored) == OK &&
        json_parse(buf_span(&whole), JSON_AS_SENT, &value, &ignored) != OK)
        value = json_loadb(buf_span(&whole).at, whole.n, JSON_ALLOW_NUL, NULL);
    buf_free(&whole);
    if (json_is_object(value))
        return value;
    json_decref(value);
    return NULL;
}

json_t *messages_input_of(span arguments)
{
    buf closers = {0};
    size_t settled = 0; /* the text that is there before the last member or item */
    size_t depth = 0;
    bool quoted = false;
    for (size_t i = 0; i < arguments.n; i++) {
        char c = arguments.at[i];
        quoted ^= c == '"';
        i += quoted && c == '\\';
        if (quoted || !char_in(c, "{[]},"))
            continue;
        settled = i + (c != ',');
        if (c == '{' || c == '[')
            buf_add_char(&closers, c == '{' ? '}' : ']');
        else if (c != ',' && closers.n)
            buf_truncate(&closers, closers.n - 1);
        depth = MAX(depth, closers.n);
    }
    json_t *input = depth > MESSAGES_MAX_INPUT_DEPTH ? NULL : parse_closed(arguments, &closers);
    if (!input && depth <= MESSAGES_MAX_INPUT_DEPTH)
        input = parse_closed((span){arguments.at, settled}, &closers);
    buf_free(&closers);
    return input ? input : json_object();
}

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

static const field_spelling spellings[] = {{"stop", "stop_sequences"},
                                           {"thinking_token_budget", "thinking.budget_tokens"},
                                           {"response_format", "output_config.format"},
                                           {"reasoning_effort", "output_config.effort"},
                                           {0}};

const api_dialect messages_dialect = {.name = "messages",
                                      .path = "/v1/messages",
                                      .asks_in = "messages",
                                      .claims = claims,
                                      .user_in_metadata = "user_id",
                                      .converses = true,
                                      .has_one_choice = true,
                                      .read = read_body,
                                      .spellings = spellings,
                                      .write_whole = write_whole,
                                      .write_delta = write_delta,
                                      .write_error = write_error,
                                      .write_error_event = write_error_event,
                                      .more_copies = 2};
