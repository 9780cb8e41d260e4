#include "request/answer_form.h"

#include "base/json_field.h"
#include "base/mem.h"
#include "request/context.h"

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

static status read_asked_form(const json_t *body, answer_form *form, diag *err)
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
static status impose_policy_schema(const policy *p, bool calls, answer_form *form, diag *err)
{
    const json_t *schema = policy_schema(p);
    if (!schema)
        return OK;
    bool agrees = form->kind == FORM_FREE || form->kind == FORM_OBJECT ||
                  (form->kind == FORM_SCHEMA && json_equal(form->value, schema));
    const char *field = calls ? "tools" : agrees ? NULL : form->field;
    if (field)
        return diag_field(err, field, "%s would replace the schema that policy %s sets", field,
                          policy_id(p));
    json_decref(form->value);
    *form = (answer_form){FORM_SCHEMA, "route", json_incref((json_t *)schema)};
    return OK;
}

status form_read(const json_t *body, const policy *p, bool calls, answer_form *out, diag *err)
{
    TRY(read_asked_form(body, out, err));
    return impose_policy_schema(p, calls, out, err);
}

bool form_is_json(const answer_form *form)
{
    return form->kind == FORM_SCHEMA || form->kind == FORM_OBJECT;
}

bool form_is_exact(const answer_form *form)
{
    return form->kind != FORM_FREE && !form_is_json(form);
}

static status choices_part(grammar_builder *b, const json_t *list, grammar_part *out, diag *err)
{
    VEC(span) choices = {0};
    while (json_is_string(json_array_get(list, choices.n)))
        vec_push(&choices, json_span(json_array_get(list, choices.n)));
    status s = OK;
    if (choices.n && choices.n == json_array_size(list))
        *out = grammar_choices(b, choices.at, choices.n);
    else
        s = diag_set(err, ERR_BAD_INPUT, "it must be a list of one or more strings");
    vec_free(&choices);
    return s;
}

status form_part(grammar_builder *b, const answer_form *form, grammar_part *out, diag *err)
{
    if (form_is_json(form))
        return grammar_schema(b, form->value, out, err);
    if (form->kind == FORM_CHOICE)
        return choices_part(b, form->value, out, err);
    if (!json_is_string(form->value))
        return diag_set(err, ERR_BAD_INPUT, "it must be a string");
    *out = (form->kind == FORM_REGEX ? grammar_regex : grammar_gbnf)(b, json_span(form->value));
    return OK;
}
