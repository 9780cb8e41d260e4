/* The grammar of an answer: the form that the request or its policy asks for, and tool calls. */
#include "base/json_write.h"
#include "pipeline/api/draft.h"
#include "pipeline/policy/field.h"
#include "pipeline/text/grammar/relax.h"

typedef enum { FORM_FREE, FORM_SCHEMA, FORM_REGEX, FORM_CHOICE, FORM_GBNF, FORM_OBJECT } form_kind;

typedef struct {
    form_kind kind;
    const char *field; /* the request field that asked for it */
    json_t *value;     /* owned */
} answer_form;

static const struct {
    const char *key, *field, *old_field; /* in structured_outputs; and as vLLM once spelled it */
    form_kind kind;
} structured[] = {
    {"json", "structured_outputs.json", "guided_json", FORM_SCHEMA},
    {"regex", "structured_outputs.regex", "guided_regex", FORM_REGEX},
    {"choice", "structured_outputs.choice", "guided_choice", FORM_CHOICE},
    {"grammar", "structured_outputs.grammar", "guided_grammar", FORM_GBNF},
};

static status set_form(answer_form *form, form_kind kind, const char *field, json_t *value,
                       diag *err)
{
    if (form->kind != FORM_FREE)
        return diag_field(err, field, "%s and %s both constrain the output; give only one",
                          form->field, field);
    *form = (answer_form){kind, field, NULL};
    json_allowance room = {.mebibytes = API_MAX_TREE_MIB};
    if (kind == FORM_OBJECT)
        form->value = json_pack("{ss}", "type", "object");
    else if (kind == FORM_SCHEMA && json_is_string(value))
        return field_within(
            json_parse_within(&room, json_span(value), JSON_AS_SENT, &form->value, err), err, "%s",
            field);
    else
        form->value = json_incref(value);
    return OK;
}

static status read_format_type(const json_t *format, const char **type, json_t **schema, diag *err)
{
    TRY(fields_only(format, "type, json_schema", err));
    TRY(field_word(format, "type", "text, json_object, json_schema", type, err));
    const json_t *wrapper = json_member(format, "json_schema");
    if (!*type)
        return diag_field(err, "type", "type must be one of: text, json_object, json_schema");
    if (strcmp(*type, "json_schema") != 0)
        return wrapper ? diag_field(err, "json_schema", "json_schema needs the type json_schema")
                       : OK;
    *schema = json_member(wrapper, "schema");
    return field_within(fields_only(wrapper, "name, description, schema, strict", err), err,
                        "json_schema");
}

static status read_response_format(const json_t *format, answer_form *form, diag *err)
{
    const char *type = NULL;
    json_t *schema = NULL;
    TRY(field_within(read_format_type(format, &type, &schema, err), err, "response_format"));
    if (strcmp(type, "text") == 0)
        return OK;
    return set_form(form, schema ? FORM_SCHEMA : FORM_OBJECT, "response_format", schema, err);
}

static status check_structured_options(const json_t *options, diag *err)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)options, key, value)
        if (!json_is_null(value) && !json_is_false(value) &&
            !word_listed("json, regex, choice, grammar, json_object", span_of(key)))
            return diag_field(err, key, "%.64s is not supported", key);
    bool wants_object;
    return field_bool(options, "json_object", &wants_object, err);
}

static status read_form(const json_t *body, answer_form *form, diag *err)
{
    json_t *options = NULL, *value;
    TRY(field_typed(body, "structured_outputs", JSON_OBJECT, &options, err));
    TRY(field_within(check_structured_options(options, err), err, "structured_outputs"));
    if ((value = json_member(body, "response_format")))
        TRY(read_response_format(value, form, err));
    if (json_is_true(json_member(options, "json_object")))
        TRY(set_form(form, FORM_OBJECT, "structured_outputs.json_object", NULL, err));
    for (size_t i = 0; i < COUNT_OF(structured); i++) {
        if ((value = json_member(options, structured[i].key)))
            TRY(set_form(form, structured[i].kind, structured[i].field, value, err));
        if ((value = json_member(body, structured[i].old_field)))
            TRY(set_form(form, structured[i].kind, structured[i].old_field, value, err));
    }
    return OK;
}

/* A request may repeat its policy's schema, or just ask for JSON. */
static status impose_policy_schema(const draft *d, answer_form *form, diag *err)
{
    const policy *p = d->context->policy;
    const json_t *schema = policy_schema(p);
    if (!schema)
        return OK;
    bool agrees = form->kind == FORM_FREE || form->kind == FORM_OBJECT ||
                  (form->kind == FORM_SCHEMA && json_equal(form->value, schema));
    const char *field = d->tools.callables.n ? "tools" : agrees ? NULL : form->field;
    if (field)
        return diag_field(err, field, "%s would replace the schema that policy %s sets", field,
                          policy_id(p));
    json_decref(form->value);
    *form = (answer_form){FORM_SCHEMA, "route", json_incref((json_t *)schema)};
    return OK;
}

static bool is_json(const answer_form *form)
{
    return form->kind == FORM_SCHEMA || form->kind == FORM_OBJECT;
}

static status check_tools_beside(const draft *d, const answer_form *form, diag *err)
{
    const tool_plan *tools = &d->tools;
    if (!tools->callables.n)
        return OK;
    if (!tools->required && d->front->tools == TOOLS_FOREIGN)
        return diag_field(err, "tool_choice",
                          "tool_choice \"auto\" needs a parser for this model's own format of "
                          "calls, and there is none; use \"required\", \"none\" or a function");
    if (form->kind != FORM_FREE && !is_json(form))
        return diag_field(err, form->field, "%s cannot be combined with tools", form->field);
    if (is_json(form) && !tools->required && !call_syntax_of(d->front->tools)->after_text)
        return diag_field(err, form->field,
                          "%s cannot be combined with tool_choice \"auto\", since this model's "
                          "calls are plain JSON too",
                          form->field);
    return OK;
}

/* Clients often list the model's own end tokens, which no form can hold. */
static bool stops_at_text(const draft *d)
{
    const json_t *ids = json_member(d->settings, "stop_token_ids"), *id;
    size_t i;
    json_array_foreach (ids, i, id)
        if (!vocab_is_special(d->front->vocab, (int32_t)json_integer_value(id)))
            return true;
    return false;
}

/* These would end an answer in mid-form, or forbid its end. */
static status check_stopping_beside(const draft *d, const answer_form *form, diag *err)
{
    const char *cause = form->kind != FORM_FREE ? "a constraint on the output" : "tool calls";
    const char *field = NULL;
    bool has_form = form->kind != FORM_FREE || d->tools.required;
    if (has_form && d->job->stop.strings.n)
        field = "stop";
    else if (has_form && stops_at_text(d))
        field = "stop_token_ids";
    else if (d->job->stop.min_tokens)
        field = "min_tokens";
    else if (json_is_true(json_member(d->settings, "ignore_eos")))
        field = "ignore_eos";
    return field ? diag_field(err, field, "%s cannot be combined with %s", field, cause) : OK;
}

static status compile_choice_list(const json_t *list, buf *out, diag *err)
{
    VEC(span) choices = {0};
    while (json_is_string(json_array_get(list, choices.n)))
        vec_push(&choices, json_span(json_array_get(list, choices.n)));
    status s = choices.n && choices.n == json_array_size(list)
                   ? compile_choices(choices.at, choices.n, out, err)
                   : diag_set(err, ERR_BAD_INPUT, "it must be a list of one or more strings");
    vec_free(&choices);
    return s;
}

static status compile_exact(const answer_form *form, buf *out, diag *err)
{
    if (form->kind == FORM_CHOICE)
        return compile_choice_list(form->value, out, err);
    if (!json_is_string(form->value))
        return diag_set(err, ERR_BAD_INPUT, "it must be a string");
    return (form->kind == FORM_REGEX ? compile_regex : compile_gbnf)(json_span(form->value), out,
                                                                     err);
}

static grammar_part text_part(grammar_builder *b, const char *text)
{
    return grammar_literal(b, span_of(text));
}

static status call_part(grammar_builder *b, relaxation *r, const call_syntax *syntax,
                        const callable *tool, grammar_part *out, diag *err)
{
    grammar_part arguments = text_part(b, "{}");
    if (tool->parameters)
        TRY(field_within(tool->strict
                             ? grammar_schema(b, tool->parameters, true, &arguments, err)
                             : grammar_schema_relaxed(b, r, tool->parameters, &arguments, err),
                         err, "tools[%zu].function.parameters", tool->index));
    *out = GRAMMAR_SEQUENCE(b, text_part(b, tool->name), text_part(b, syntax->middle), arguments);
    return OK;
}

/* A model that never learned to call tools repeats itself, so it gets one call unless asked. */
static bool allows_several_calls(const draft *d)
{
    const json_t *source = d->front->tools == TOOLS_UNTAUGHT ? d->asked : d->settings;
    return !d->tools.just_once && json_is_true(json_member(source, "parallel_tool_calls"));
}

/* One call or more. */
static status calls_part(const draft *d, grammar_builder *b, relaxation *r, grammar_part *out,
                         diag *err)
{
    const call_syntax *syntax = call_syntax_of(d->front->tools);
    const tool_plan *tools = &d->tools;
    grammar_part each[TOOLS_MAX];
    for (size_t i = 0; i < tools->callables.n; i++)
        TRY(call_part(b, r, syntax, &tools->callables.at[i], &each[i], err));
    *out =
        GRAMMAR_SEQUENCE(b, text_part(b, syntax->open), grammar_choice(b, each, tools->callables.n),
                         text_part(b, syntax->close));
    if (syntax->between && allows_several_calls(d)) {
        grammar_part another = GRAMMAR_SEQUENCE(b, text_part(b, syntax->between), *out);
        *out = GRAMMAR_SEQUENCE(b, *out, grammar_repeat(b, another, 0, GRAMMAR_UNBOUNDED));
    }
    return OK;
}

/* Free text that cannot begin a call without making a good one. */
static grammar_part text_or_calls(draft *d, grammar_builder *b, grammar_part calls)
{
    const call_syntax *syntax = call_syntax_of(d->front->tools);
    span trigger = span_of(syntax->trigger);
    if (syntax->after_text) {
        d->delivery->calls = CALLS_AFTER_TEXT;
        return GRAMMAR_SEQUENCE(b, grammar_text_without(b, trigger),
                                grammar_repeat(b, calls, 0, 1));
    }
    /* Trimming would let the parser see a call where the grammar saw text. */
    d->delivery->constrained = true;
    return GRAMMAR_CHOICE(b, calls, grammar_text_not_starting(b, trigger));
}

/* The message leaves out the blank line that may then come first. */
static bool follows_reasoning(const draft *d)
{
    return d->chat && d->job->reasoning.end_token >= 0;
}

static status compose(draft *d, const answer_form *form, grammar_builder *b, relaxation *r,
                      diag *err)
{
    grammar_part answer = 0, calls = 0;
    if (is_json(form))
        TRY(field_within(grammar_schema(b, form->value, false, &answer, err), err, "%s",
                         form->field));
    if (d->tools.callables.n) {
        TRY(calls_part(d, b, r, &calls, err));
        d->delivery->calls = CALLS_OR_TEXT;
        answer = d->tools.required ? calls
                 : is_json(form)   ? GRAMMAR_CHOICE(b, calls, answer)
                                   : text_or_calls(d, b, calls);
    }
    if (follows_reasoning(d) && (is_json(form) || d->tools.required))
        answer = grammar_after_reasoning(b, answer);
    return field_within(grammar_finish(b, answer, &d->job->grammar, err), err, "%s",
                        d->tools.callables.n ? "tools" : form->field);
}

static void list_unenforced(const draft *d, const relaxation *r)
{
    json_t *all = json_array(), *item;
    size_t i;
    vec_foreach (const callable, tool, &d->tools.callables) {
        json_t *list = relaxation_list(r, tool->parameters);
        json_array_foreach (list, i, item) {
            json_t *named = json_pack("{ss}", "tool", tool->name);
            json_object_update(named, item);
            json_array_append_new(all, named);
        }
        json_decref(list);
    }
    if (json_array_size(all))
        jw_value(&d->delivery->unenforced, NULL, all);
    json_decref(all);
}

/* A tool that is not strict is enforced as far as it can be. */
static status compose_relaxed(draft *d, const answer_form *form, diag *err)
{
    relaxation *r = relaxation_new();
    status s;
    bool again;
    do {
        grammar_builder *b = grammar_builder_new();
        s = compose(d, form, b, r, err);
        again = s != OK && relaxation_retry(r, b);
        grammar_builder_free(b);
    } while (again);
    if (s == OK)
        list_unenforced(d, r);
    relaxation_free(r);
    return s;
}

/* The model sees its tools, and must not begin a call. */
static status forbid_calls(draft *d, diag *err)
{
    const call_syntax *syntax = call_syntax_of(d->front->tools);
    if (!syntax->after_text)
        return OK; /* any JSON would look like one */
    grammar_builder *b = grammar_builder_new();
    grammar_part text = grammar_text_without(b, span_of(syntax->trigger));
    status s = grammar_finish(b, text, &d->job->grammar, err);
    grammar_builder_free(b);
    return s;
}

static status compile_answer(draft *d, answer_form *form, diag *err)
{
    TRY(read_form(d->body, form, err));
    TRY(impose_policy_schema(d, form, err));
    if (form->kind == FORM_FREE && !d->tools.callables.n)
        return d->tools.tools ? forbid_calls(d, err) : OK;
    TRY(check_tools_beside(d, form, err));
    TRY(check_stopping_beside(d, form, err));
    if (form->kind != FORM_FREE && !is_json(form)) {
        d->delivery->constrained = true;
        return field_within(compile_exact(form, &d->job->grammar, err), err, "%s", form->field);
    }
    d->delivery->expects_json = is_json(form);
    span compiled = policy_grammar(d->context->policy, follows_reasoning(d));
    if (compiled.n) {
        buf_add_span(&d->job->grammar, compiled);
        return OK;
    }
    return compose_relaxed(d, form, err);
}

status draft_grammar(draft *d, diag *err)
{
    answer_form form = {0};
    status s = compile_answer(d, &form, err);
    json_decref(form.value);
    return s;
}
