#include "text/jinja/chat_template.h"

#include "base/file.h"
#include "base/json_read.h"
#include "base/mem.h"
#include "text/jinja/render.h"
#include "text/jinja/unicode.h"

/* transformers' own marker, so that a template which measures or cuts the text does the same. */
#define CONTINUE_MARK "CONTINUE_FINAL_MESSAGE_TAG"

typedef struct {
    buf source; /* `at` is NULL if there is no such template */
    jinja_state memory;
    const jinja_node *statements;
    diag problem; /* why it cannot be used, unless the code is OK */
} parsed_template;

struct chat_template {
    parsed_template plain, tool_use;
    json_t *special_tokens; /* bos_token and the like, as strings */
};

static void parse_task(jinja_state *s, void *context)
{
    parsed_template *t = context;
    t->statements = jinja_parse(s, buf_span(&t->source));
}

static void parse_template(parsed_template *t, span source)
{
    buf_add_span(&t->source, skip_byte_order_mark(source));
    if (jinja_guard(&t->memory, parse_task, t, &t->problem) == ERR_BAD_INPUT)
        t->problem.code = ERR_BAD_MODEL;
}

/* The config holds one template, or a list of {name, template}. Returns a string or NULL. */
static const json_t *configured_template(const json_t *config, const char *name)
{
    const json_t *entry = json_member(config, "chat_template");
    const json_t *found = strcmp(name, "default") == 0 ? entry : NULL;
    for (size_t i = 0; i < json_array_size(entry); i++)
        if (json_member_is(json_array_get(entry, i), "name", name))
            found = json_member(json_array_get(entry, i), "template");
    return json_is_string(found) ? found : NULL;
}

static void add_special_tokens(json_t *tokens, const json_t *from, bool any_name)
{
    json_t *member;
    const char *key;
    json_object_foreach ((json_t *)from, key, member) {
        const char *suffix = strrchr(key, '_');
        const json_t *spelling = json_is_object(member) ? json_member(member, "content") : member;
        if ((any_name || (suffix && strcmp(suffix, "_token") == 0)) && json_is_string(spelling))
            json_object_set_new(tokens, key, json_deep_copy(spelling));
    }
}

static json_t *read_special_tokens(const json_t *config)
{
    json_t *tokens = json_object();
    add_special_tokens(tokens, config, false);
    add_special_tokens(tokens, json_member(config, "extra_special_tokens"), true);
    return tokens;
}

chat_template *chat_template_new(const json_t *tokenizer_config, span jinja_file)
{
    chat_template *t = mem_new(1, sizeof *t);
    const json_t *plain = configured_template(tokenizer_config, "default");
    const json_t *tool_use = configured_template(tokenizer_config, "tool_use");
    t->special_tokens = read_special_tokens(tokenizer_config);
    if (jinja_file.at || plain)
        parse_template(&t->plain, jinja_file.at ? jinja_file : json_span(plain));
    else
        diag_set(&t->plain.problem, ERR_BAD_MODEL,
                 "the model has no default chat template, in chat_template.jinja or "
                 "tokenizer_config.json; send it a plain prompt, or use its instruct version");
    if (tool_use && !jinja_file.at)
        parse_template(&t->tool_use, json_span(tool_use));
    return t;
}

chat_template *chat_template_instead_of(const chat_template *own, span source)
{
    chat_template *t = mem_new(1, sizeof *t);
    t->special_tokens = json_deep_copy(own->special_tokens);
    parse_template(&t->plain, source);
    return t;
}

static void free_parsed(parsed_template *t)
{
    buf_free(&t->source);
    jinja_state_free(&t->memory);
}

status chat_template_check(span source, diag *err)
{
    parsed_template t = {0};
    parse_template(&t, source);
    *err = t.problem;
    free_parsed(&t);
    return err->code;
}

void chat_template_free(chat_template *t)
{
    if (!t)
        return;
    free_parsed(&t->plain);
    free_parsed(&t->tool_use);
    json_decref(t->special_tokens);
    free(t);
}

static const parsed_template *choose(const chat_template *t, bool with_tools)
{
    return with_tools && t->tool_use.source.at ? &t->tool_use : &t->plain;
}

const char *chat_template_source(const chat_template *t, bool with_tools)
{
    return choose(t, with_tools)->source.at;
}

const char *chat_template_bos(const chat_template *t)
{
    return json_member_text(t->special_tokens, "bos_token");
}

const char *chat_template_eos(const chat_template *t)
{
    return json_member_text(t->special_tokens, "eos_token");
}

static _Noreturn void cannot_continue(jinja_state *s, const char *reason)
{
    diag_field(s->err, "continue_final_message", "cannot continue the final message: %s", reason);
    jinja_leave(s);
}

static value member_of(jinja_state *s, value owner, const char *key)
{
    return jv_lookup(s, owner.kind == V_DICT ? owner.dict : NULL, jv_literal(key));
}

/* Puts the marker after the last message's text, in our own copy, and returns that text. */
static span mark_final_text(jinja_state *s, const sequence *messages)
{
    value owner = messages->n ? jv_at(messages, messages->n - 1) : jv_none();
    const char *key = "content";
    value content = member_of(s, owner, key), text = content;
    for (size_t i = content.kind == V_LIST ? content.seq->n : 0; i-- && text.kind != V_STRING;) {
        owner = jv_at(content.seq, i);
        key = "text";
        text = member_of(s, owner, key);
    }
    if (text.kind != V_STRING)
        cannot_continue(s, "it has no text");
    value marked = text;
    jv_add_text(s, &marked, CONTINUE_MARK " ");
    jv_store(s, owner.dict, jv_literal(key), marked);
    return text.text;
}

static span cut_at_mark(jinja_state *s, span prompt, span final_text)
{
    const char *mark = jinja_find_last(s, prompt, span_of(CONTINUE_MARK));
    if (!mark || !jinja_find(s, prompt, jinja_strip(s, final_text, SIDE_BOTH, NULL)))
        cannot_continue(s, "the chat template drops or changes its text");
    span kept = span_between(prompt, 0, (size_t)(mark - prompt.at));
    /* A template that trimmed the marker's space would have trimmed the message's too. */
    if (span_starts_with(span_between(prompt, kept.n, prompt.n), span_of(CONTINUE_MARK " ")))
        return kept;
    return jinja_strip(s, kept, SIDE_RIGHT, NULL);
}

typedef struct {
    const parsed_template *parsed;
    const json_t *special_tokens;
    const chat_input *input;
    span prompt;
} rendering;

/* A variable that has a request field of its own, and so may not come among the extra ones. */
static void set_standard(jinja_state *s, dict *variables, const char *name, value v)
{
    if (jv_lookup(s, variables, jv_literal(name)).kind != V_ABSENT) {
        diag_field(s->err, "chat_template_kwargs", "chat_template_kwargs may not set '%s'", name);
        jinja_leave(s);
    }
    jv_store(s, variables, jv_literal(name), v);
}

/* A template may build a token around a setting that is one word, as it does around a role. */
static voice voice_of_variable(span name, span text)
{
    span suffix = span_of("_token");
    bool is_word = true;
    for (size_t i = 0; i < text.n; i++)
        is_word &=
            text.at[i] == '_' || ((uint8_t)text.at[i] < 0x80 && jinja_is_alphanumeric(text.at[i]));
    return is_word || (name.n > suffix.n &&
                       span_equal(span_between(name, name.n - suffix.n, name.n), suffix))
               ? VOICE_CONTROL
               : VOICE_MARKED;
}

static void set_members(jinja_state *s, dict *variables, const json_t *object, bool are_tokens)
{
    value members = jv_from_json(s, object);
    for (size_t i = 0; members.kind == V_DICT && i < members.dict->n; i++) {
        value name = members.dict->entries[i].key, given = members.dict->entries[i].item;
        value item = given.kind == V_STRING ? jv_literal("") : given;
        if (given.kind == V_STRING)
            jv_add_voiced(s, &item, given.text,
                          are_tokens ? VOICE_CONTROL : voice_of_variable(name.text, given.text));
        jv_store(s, variables, name, item);
    }
}

static void render_task(jinja_state *s, void *context)
{
    rendering *job = context;
    const chat_input *input = job->input;
    value messages = jv_from_json(s, input->messages);
    dict variables = {0};
    set_members(s, &variables, job->special_tokens, true);
    set_members(s, &variables, input->kwargs, false);
    set_standard(s, &variables, "messages", messages);
    set_standard(s, &variables, "tools", jv_from_json(s, input->tools));
    set_standard(s, &variables, "documents", jv_from_json(s, input->documents));
    set_standard(s, &variables, "add_generation_prompt", jv_bool(input->add_generation_prompt));

    if (input->continue_final_message && input->add_generation_prompt)
        cannot_continue(s, "add_generation_prompt starts a new one; set that to false");
    span final_text = input->continue_final_message ? mark_final_text(s, messages.seq) : (span){0};
    job->prompt = jinja_render(s, job->parsed->statements, &variables);
    if (input->continue_final_message)
        job->prompt = cut_at_mark(s, job->prompt, final_text);
}

status chat_template_render(const chat_template *t, const chat_input *input, chat_prompt *out,
                            diag *err)
{
    rendering job = {choose(t, json_is_array(input->tools)), t->special_tokens, input, {0}};
    if (job.parsed->problem.code != OK) {
        *err = job.parsed->problem;
        return err->code;
    }
    if (!json_is_array(input->messages))
        return diag_field(err, "messages", "messages must be an array");

    jinja_state s = {.parsed = &job.parsed->memory,
                     .steps = input->steps ? *input->steps : 0,
                     .clock_unix_ms = input->clock_unix_ms};
    status result = jinja_guard(&s, render_task, &job, err);
    if (result == OK) {
        chat_prompt_free(out);
        buf_add_span(&out->text, job.prompt);
        jinja_list_voices(&s, job.prompt, &out->voices);
    }
    if (input->steps) /* each rendering has its memory anew, so together they pay for filling it */
        *input->steps = s.steps + s.memory / JINJA_BYTES_PER_STEP;
    jinja_state_free(&s);
    return result;
}

void chat_prompt_free(chat_prompt *p)
{
    buf_free(&p->text);
    vec_free(&p->voices);
}
