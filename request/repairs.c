#include "request/repairs.h"

#include "base/hash.h"
#include "base/json_field.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "text/jinja/voiced.h"

enum { SHORT_ID = 9 };

const char *const thought_names[THOUGHT_NAMES] = {"reasoning_content", "thinking", "reasoning"};

static span text_of(const json_t *object, const char *key)
{
    return json_span(json_member(object, key));
}

static bool message_has_role(const json_t *message, const char *role)
{
    return span_is(text_of(message, "role"), role);
}

bool message_instructs(const json_t *message)
{
    return message_has_role(message, "system") || message_has_role(message, "developer");
}

static json_t *calls_of(const json_t *message)
{
    return json_member(message, "tool_calls");
}

static bool is_empty_answer(const json_t *message)
{
    return message_has_role(message, "assistant") && !text_of(message, "content").n &&
           !calls_of(message);
}

static size_t opening_systems(const json_t *messages)
{
    size_t n = 0;
    while (message_has_role(json_array_get(messages, n), "system"))
        n++;
    return n;
}

static bool has_text_and_calls(const json_t *message)
{
    return calls_of(message) && text_of(message, "content").n;
}

static bool has_thought_too(const json_t *message)
{
    return has_text_and_calls(message) && text_of(message, thought_names[0]).n;
}

repair_set repairs_that_apply(const chat_input *input)
{
    const repair_set for_tool_use = REPAIR_IDS | REPAIR_MEMBERS | REPAIR_MERGE | REPAIR_SPELL;
    repair_set set =
        REPAIR_PARTS | (input->tools ? REPAIR_MEMBERS | REPAIR_TEACH | REPAIR_FOLD : 0);
    const json_t *message, *call;
    size_t i, k;
    set |= opening_systems(input->messages) > 1 ? REPAIR_JOIN : 0;
    json_array_foreach (input->messages, i, message) {
        set |= message_has_role(message, "tool") ? for_tool_use : 0;
        set |= message_instructs(message) ? REPAIR_FOLD : 0;
        set |= is_empty_answer(message) ? REPAIR_FILL : 0;
        set |= json_member(message, thought_names[0]) ? REPAIR_NO_THOUGHT : 0;
        set |= has_thought_too(message) ? REPAIR_AS_THOUGHT : 0;
        json_array_foreach (calls_of(message), k, call) {
            set |= for_tool_use | REPAIR_NULL | REPAIR_ARGUMENTS | (k ? REPAIR_SPLIT : 0);
            if (!json_is_object(json_member(json_member(call, "function"), "arguments")))
                set |= REPAIR_WRAP;
        }
    }
    return set;
}

/* ---- Calls and results ---- */

/* A result follows the call that its id names; or, if none, the call in its own place. Returns the
 * number of results, which start at `first`. */
static size_t split_calls(const json_t *messages, size_t first, json_t *out)
{
    json_t *message = json_array_get(messages, first - 1), *call, *result;
    json_t *groups = json_array(), *by_id = json_object(), *group;
    size_t i, n = 0, last = json_array_size(calls_of(message)) - 1;
    json_array_foreach (calls_of(message), i, call) {
        json_t *turn =
            i ? json_pack("{ss ss}", "role", "assistant", "content", "") : json_copy(message);
        json_object_set_new(turn, "tool_calls", json_pack("[O]", call));
        json_array_append_new(groups, group = json_pack("[o]", turn));
        if (json_member_text(call, "id"))
            json_object_set(by_id, json_member_text(call, "id"), group);
    }
    for (; message_has_role(result = json_array_get(messages, first + n), "tool"); n++) {
        const char *id = json_member_text(result, "tool_call_id");
        group = id ? json_object_get(by_id, id) : NULL;
        json_array_append(group ? group : json_array_get(groups, MIN(n, last)), result);
    }
    json_array_foreach (groups, i, group)
        json_array_extend(out, group);
    json_decref(groups);
    json_decref(by_id);
    return n;
}

static json_t *with_single_calls(const json_t *messages)
{
    json_t *out = json_array(), *message;
    size_t i;
    json_array_foreach (messages, i, message) {
        if (json_array_size(calls_of(message)) > 1)
            i += split_calls(messages, i + 1, out);
        else
            json_array_append(out, message);
    }
    return out;
}

static void shorten_id(json_t *owner, const char *key)
{
    span id = text_of(owner, key);
    if (id.n != SHORT_ID || !is_simple_name(id, SHORT_ID, ""))
        json_set_span(owner, key, (span){digest_hex(sha256(id)).text, SHORT_ID});
}

static void set_if_absent(json_t *object, const char *key, json_t *value)
{
    if (json_member(object, key))
        json_decref(value);
    else
        json_object_set_new(object, key, value);
}

/* `names` gains each call's, under its id, and the latest under "". */
static void repair_call(json_t *call, repair_set repairs, json_t *names)
{
    json_t *function = json_member(call, "function"), *name = json_member(function, "name");
    json_t *arguments = json_object_get(function, "arguments");
    if (repairs & REPAIR_IDS)
        shorten_id(call, "id");
    if (repairs & REPAIR_MEMBERS) {
        set_if_absent(call, "type", json_string("function"));
        json_object_set(names, text_of(call, "id").at, name);
        json_object_set(names, "", name);
    }
    if ((repairs & REPAIR_WRAP) && !json_is_object(arguments))
        json_object_set_new(function, "arguments",
                            arguments = json_pack("{sO}", "arguments", arguments));
    if ((repairs & REPAIR_ARGUMENTS) && !json_is_string(arguments)) {
        buf text = {0};
        jw_value(&text, NULL, arguments);
        json_set_span(function, "arguments", buf_span(&text));
        buf_free(&text);
    }
}

static void repair_tool_use(json_t *message, repair_set repairs, json_t *names)
{
    json_t *call;
    size_t i;
    if (!(repairs & (REPAIR_IDS | REPAIR_MEMBERS | REPAIR_WRAP | REPAIR_ARGUMENTS)))
        return;
    if (calls_of(message))
        json_object_set_new(message, "tool_calls", json_deep_copy(calls_of(message)));
    json_array_foreach (calls_of(message), i, call)
        repair_call(call, repairs, names);
    if (!message_has_role(message, "tool"))
        return;
    if (repairs & REPAIR_IDS)
        shorten_id(message, "tool_call_id");
    json_t *name = json_object_get(names, text_of(message, "tool_call_id").at);
    if (name || (name = json_object_get(names, "")))
        set_if_absent(message, "name", json_incref(name));
}

static json_t *with_every_member(const json_t *tools)
{
    json_t *copy = json_deep_copy(tools), *tool;
    size_t i;
    json_array_foreach (copy, i, tool) {
        json_t *function = json_member(tool, "function");
        set_if_absent(tool, "type", json_string("function"));
        set_if_absent(function, "description", json_string(""));
        set_if_absent(function, "parameters", json_pack("{ss}", "type", "object"));
        set_if_absent(json_member(function, "parameters"), "properties", json_object());
        set_if_absent(json_member(function, "parameters"), "required", json_array());
    }
    return copy;
}

/* ---- What the front end writes itself ---- */

static void add_ours(buf *out, const char *text)
{
    voiced_add(out, span_of(text), VOICE_CONTROL);
}

static void add_json(buf *out, const json_t *value)
{
    buf text = {0};
    jw_value(&text, NULL, value);
    voiced_add(out, buf_span(&text), VOICE_TEXT);
    buf_free(&text);
}

static void add_parameters(buf *out, const parameter_form *form, json_t *arguments)
{
    span key;
    json_t *value;
    json_object_keylen_foreach (arguments, key.at, key.n, value) {
        add_ours(out, form->open);
        voiced_add(out, key, VOICE_TEXT);
        add_ours(out, form->middle);
        if (json_is_string(value))
            voiced_add(out, json_span(value), VOICE_TEXT);
        else
            add_json(out, value);
        add_ours(out, form->close);
        add_ours(out, form->after);
    }
    if (!json_is_object(arguments)) /* the call was cut off */
        add_json(out, arguments);
    add_ours(out, form->end);
}

static void add_call_head(buf *out, const call_syntax *syntax, span name)
{
    add_ours(out, syntax->opens[0]);
    voiced_add(out, name, VOICE_TEXT);
    add_ours(out, syntax->middles[0]);
}

/* Writes a message's calls, or a tool's result, into its text. */
static void spell_out(json_t *message, const call_syntax *syntax)
{
    const json_t *call;
    bool is_result = message_has_role(message, "tool");
    buf text = {0};
    size_t i;
    add_ours(&text, is_result ? "<tool_response>\n" : "");
    voiced_add(&text, text_of(message, "content"), VOICE_TEXT);
    add_ours(&text, is_result ? "\n</tool_response>" : "");
    json_array_foreach (calls_of(message), i, call) {
        const json_t *function = json_member(call, "function");
        add_ours(&text, text.n ? "\n" : "");
        add_call_head(&text, syntax, text_of(function, "name"));
        if (syntax->parameters)
            add_parameters(&text, syntax->parameters, json_object_get(function, "arguments"));
        else
            add_json(&text, json_object_get(function, "arguments"));
        add_ours(&text, syntax->closes[0]);
    }
    json_set_span(message, "content", buf_span(&text));
    json_object_del(message, "tool_calls");
    if (is_result)
        json_set_span(message, "role", span_of("user"));
    buf_free(&text);
}

static void teach_tools(json_t *system, const json_t *tools, const call_syntax *syntax)
{
    const json_t *tool;
    buf text = {0};
    size_t i;
    voiced_add(&text, text_of(system, "content"), VOICE_MARKED);
    add_ours(&text, text.n ? "\n\n" : "");
    add_ours(&text, "You can call these functions:\n");
    json_array_foreach (tools, i, tool) {
        add_json(&text, json_member(tool, "function"));
        add_ours(&text, "\n");
    }
    add_ours(&text, "\nTo call one, write its name and ");
    add_ours(&text, syntax->parameters ? "its arguments" : "a JSON object of arguments");
    add_ours(&text, " like this:\n");
    add_call_head(&text, syntax, span_of("NAME"));
    json_t *example = json_pack("{ss}", "KEY", "VALUE");
    if (syntax->parameters)
        add_parameters(&text, syntax->parameters, example);
    else
        add_ours(&text, "ARGUMENTS");
    json_decref(example);
    add_ours(&text, syntax->closes[0]);
    json_set_span(system, "content", buf_span(&text));
    buf_free(&text);
}

/* ---- Turns ---- */

typedef struct {
    repair_set repairs;
    const call_syntax *syntax;
    json_t *names;
    json_t *turns;
    bool last_joins; /* the last turn was made a user's here */
    buf joined;      /* its content, once another has joined it */
} rewriting;

static void give_voice(json_t *message, const char *key, voice v)
{
    if (json_is_string(json_member(message, key)))
        json_object_set_new(message, key, voiced_json(text_of(message, key), v));
}

static json_t *last_turn(const rewriting *r)
{
    return json_array_get(r->turns, json_array_size(r->turns) - 1);
}

static void end_turn(rewriting *r)
{
    if (r->joined.n)
        json_set_span(last_turn(r), "content", buf_span(&r->joined));
    buf_free(&r->joined);
}

/* Two turns that the caller wrote as a user's stay two. */
static void add_turn(rewriting *r, json_t *message, bool joins)
{
    if ((joins || r->last_joins) && message_has_role(message, "user") &&
        message_has_role(last_turn(r), "user")) {
        if (!r->joined.n)
            voiced_add(&r->joined, text_of(last_turn(r), "content"), VOICE_TEXT);
        add_ours(&r->joined, r->joined.n ? "\n\n" : "");
        voiced_add(&r->joined, text_of(message, "content"), VOICE_TEXT);
    } else {
        end_turn(r);
        json_array_append(r->turns, message);
    }
    r->last_joins = joins;
}

static void join_text_to_thought(json_t *message)
{
    buf joined = {0};
    buf_add_span(&joined, text_of(message, thought_names[0]));
    buf_add_text(&joined, "\n\n");
    buf_add_span(&joined, text_of(message, "content"));
    for (size_t i = 0; i < THOUGHT_NAMES; i++)
        if (json_member(message, thought_names[i]))
            json_set_span(message, thought_names[i], buf_span(&joined));
    json_set_span(message, "content", span_of(""));
    buf_free(&joined);
}

/* `message` is a copy, but shares its members. */
static void rewrite(rewriting *r, json_t *message)
{
    if ((r->repairs & REPAIR_TEXT_FIRST) && has_text_and_calls(message)) {
        json_t *calls = json_pack("{ss ss sO}", "role", "assistant", "content", "", "tool_calls",
                                  calls_of(message));
        json_object_del(message, "tool_calls");
        rewrite(r, message);
        rewrite(r, calls);
        json_decref(calls);
        return;
    }
    if ((r->repairs & (REPAIR_AS_THOUGHT | REPAIR_NO_THOUGHT)) == REPAIR_AS_THOUGHT &&
        has_thought_too(message))
        join_text_to_thought(message);
    bool is_result = message_has_role(message, "tool"), instructs = message_instructs(message);
    bool folds = instructs && (r->repairs & REPAIR_FOLD);
    if (instructs || message_has_role(message, "assistant"))
        give_voice(message, "content", VOICE_MARKED);
    for (size_t i = 0; i < THOUGHT_NAMES; i++) {
        if (r->repairs & REPAIR_NO_THOUGHT)
            json_object_del(message, thought_names[i]);
        else if (message_has_role(message, "assistant"))
            give_voice(message, thought_names[i], VOICE_MARKED);
    }
    repair_tool_use(message, r->repairs, r->names);
    if ((r->repairs & REPAIR_SPELL) && (is_result || calls_of(message)))
        spell_out(message, r->syntax);
    if (folds)
        json_set_span(message, "role", span_of("user"));
    add_turn(r, message, folds || (is_result && (r->repairs & REPAIR_MERGE)));
}

static void finish_turn(json_t *turn, repair_set repairs, bool is_continued)
{
    if ((repairs & REPAIR_FILL) && is_empty_answer(turn) && !is_continued)
        json_set_span(turn, "content", span_of(" "));
    json_t *thought = json_member(turn, thought_names[0]);
    if ((repairs & REPAIR_THOUGHT_PART) && message_has_role(turn, "assistant") &&
        json_span(thought).n)
        json_object_set_new(turn, "content",
                            json_pack("[{ss sO} {ss sO}]", "type", "thinking", "thinking", thought,
                                      "type", "text", "text", json_member(turn, "content")));
    else if ((repairs & REPAIR_NULL) && calls_of(turn) && !text_of(turn, "content").n)
        json_object_set_new(turn, "content", json_null());
    else if (repairs & REPAIR_PARTS)
        json_object_set_new(
            turn, "content",
            json_pack("[{ss sO}]", "type", "text", "text", json_member(turn, "content")));
    give_voice(turn, "role", VOICE_CONTROL); /* it is one of five words */
}

/* Takes `messages` over. The first is a system's. */
static json_t *with_one_opening(json_t *messages)
{
    json_t *first = json_copy(json_array_get(messages, 0)), *out = json_pack("[o]", first);
    size_t i = 0;
    buf text = {0};
    for (size_t n = opening_systems(messages); i < n; i++) {
        buf_add_text(&text, text.n ? "\n\n" : "");
        buf_add_span(&text, text_of(json_array_get(messages, i), "content"));
    }
    json_set_span(first, "content", buf_span(&text));
    for (; i < json_array_size(messages); i++)
        json_array_append(out, json_array_get(messages, i));
    buf_free(&text);
    json_decref(messages);
    return out;
}

static json_t *rewrite_all(const chat_input *input, const json_t *tools, repair_set repairs,
                           const call_syntax *syntax)
{
    rewriting r = {repairs, syntax, .names = json_object(), .turns = json_array()};
    json_t *messages = repairs & REPAIR_SPLIT ? with_single_calls(input->messages)
                                              : json_copy((json_t *)input->messages);
    json_t *message;
    size_t i;
    if (repairs & REPAIR_JOIN)
        messages = with_one_opening(messages);
    bool teaches = tools && (repairs & REPAIR_TEACH);
    if (teaches && !message_has_role(json_array_get(messages, 0), "system"))
        json_array_insert_new(messages, 0, json_pack("{ss}", "role", "system"));
    json_array_foreach (messages, i, message) {
        json_t *copy = json_copy(message);
        if (teaches && i == 0)
            teach_tools(copy, tools, syntax);
        rewrite(&r, copy);
        json_decref(copy);
    }
    end_turn(&r);
    json_array_foreach (r.turns, i, message)
        finish_turn(message, repairs, input->continue_final_message && message == last_turn(&r));
    json_decref(messages);
    json_decref(r.names);
    return r.turns;
}

status repairs_render(const chat_template *t, const chat_input *input, repair_set repairs,
                      const call_syntax *syntax, chat_prompt *out, diag *err)
{
    json_t *tools = input->tools && (repairs & REPAIR_MEMBERS)
                        ? with_every_member(input->tools)
                        : json_incref((json_t *)input->tools);
    json_t *messages = rewrite_all(input, tools, repairs, syntax);
    chat_input repaired = *input;
    repaired.messages = messages;
    repaired.tools = repairs & REPAIR_TEACH ? NULL : tools;
    status s = chat_template_render(t, &repaired, out, err);
    json_decref(messages);
    json_decref(tools);
    return s;
}
