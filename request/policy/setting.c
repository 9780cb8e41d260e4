#include "request/policy/setting.h"

#include <inttypes.h>

#include "base/json_read.h"
#include "base/number.h"
#include "engine/job/job.h"

const setting settings[] = {
    {"temperature", SETTING_REAL, 0, 2, "1", NULL},
    {"top_p", SETTING_REAL, 0, 1, "1", NULL},
    {"top_k", SETTING_WHOLE, -1, INT32_MAX, "0", "0"},
    {"min_p", SETTING_REAL, 0, 1, "0", NULL},
    {"repetition_penalty", SETTING_REAL, 0.01, 100, "1", NULL},
    {"frequency_penalty", SETTING_REAL, -2, 2, "0", NULL},
    {"presence_penalty", SETTING_REAL, -2, 2, "0", NULL},
    {"logit_bias", SETTING_BIAS, -100, 100, "{}", NULL},
    {"allowed_token_ids", SETTING_TOKENS, 0, 0, "[]", NULL},
    {"seed", SETTING_SEED, 0, 0, NULL, NULL},
    {"n", SETTING_WHOLE, 1, JOB_MAX_SAMPLES, "1", NULL},
    {"max_tokens", SETTING_WHOLE, 0, INT32_MAX, NULL, NULL},
    {"min_tokens", SETTING_WHOLE, 0, INT32_MAX, "0", NULL},
    {"thinking_token_budget", SETTING_WHOLE, -1, INT32_MAX, "-1", "-1"},
    {"truncate_prompt_tokens", SETTING_WHOLE, -1, INT32_MAX, NULL, "-1"},
    {"stop", SETTING_STRINGS, 0, 0, "[]", NULL},
    {"stop_token_ids", SETTING_TOKENS, 0, 0, "[]", NULL},
    {"ignore_eos", SETTING_BOOL, 0, 0, "false", NULL},
    {"include_stop_str_in_output", SETTING_BOOL, 0, 0, "false", NULL},
    {"skip_special_tokens", SETTING_BOOL, 0, 0, "true", NULL},
    {"parallel_tool_calls", SETTING_BOOL, 0, 0, "true", NULL},
    {"chat_template_kwargs", SETTING_OBJECT, 0, 0, "{}", NULL},
    {"suppress_tokens", SETTING_TOKENS, 0, 0, "[]", NULL},
    {"ignore_model_settings", SETTING_STRINGS, 0, 0, "[]", NULL},
};
const size_t n_settings = COUNT_OF(settings);

const setting *setting_named(const char *name)
{
    for (size_t i = 0; i < n_settings; i++)
        if (strcmp(settings[i].name, name) == 0)
            return &settings[i];
    return NULL;
}

/* Each canonical_* gives NULL for a value that it cannot take. */

static json_t *canonical_real(const setting *s, const json_t *value)
{
    double real = json_number_value(value);
    if (!json_is_number(value) || real < s->least || real > s->most)
        return NULL;
    return json_real(real == 0 ? 0 : real); /* never -0 */
}

static json_t *canonical_whole(const setting *s, const json_t *value)
{
    int64_t whole;
    if (!json_whole(value, &whole) || (double)whole < s->least || (double)whole > s->most)
        return NULL;
    return json_integer(whole < 0 && s->unbounded ? strtol(s->unbounded, NULL, 10) : whole);
}

/* A negative seed stands for its two's complement. */
static json_t *canonical_seed(const json_t *value)
{
    int64_t whole;
    uint64_t seed;
    span text = json_span(value);
    json_long_number(value, &text);
    if (json_whole(value, &whole))
        seed = (uint64_t)whole;
    else if (text.at[0] == '-' && decimal_parse((span){text.at + 1, text.n - 1}, &seed) &&
             seed <= (uint64_t)1 << 63)
        seed = -seed;
    else if (!decimal_parse(text, &seed))
        return NULL;
    return json_sprintf("%" PRIu64, seed);
}

static json_t *canonical_strings(const json_t *value)
{
    if (json_is_string(value))
        return json_string_length(value) ? json_pack("[o]", json_deep_copy(value)) : NULL;
    size_t i;
    json_t *item;
    json_array_foreach (value, i, item)
        if (json_span(item).n == 0)
            return NULL;
    return json_is_array(value) ? json_deep_copy(value) : NULL;
}

typedef struct {
    int64_t token;
    const char *name;
    const json_t *value;
} entry;

typedef VEC(entry) entry_list;

static int entry_order(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    return a->token != b->token ? (a->token > b->token) - (a->token < b->token)
                                : strcmp(a->name, b->name);
}

static void sort_entries(entry_list *list)
{
    if (list->n)
        qsort(list->at, list->n, sizeof(entry), entry_order);
}

static json_t *canonical_tokens(const json_t *value)
{
    entry_list list = {0};
    int64_t token;
    while (json_whole(json_array_get(value, list.n), &token) && token >= 0 && token <= INT32_MAX)
        vec_push(&list, (entry){.token = token, .name = ""});
    sort_entries(&list);
    json_t *out = json_is_array(value) && list.n == json_array_size(value) ? json_array() : NULL;
    for (size_t i = 0; out && i < list.n; i++)
        if (i == 0 || list.at[i].token != list.at[i - 1].token)
            json_array_append_new(out, json_integer(list.at[i].token));
    vec_free(&list);
    return out;
}

/* Sorts the members: by token if it is a bias, else by name. */
static json_t *canonical_object(const setting *s, const json_t *value)
{
    entry_list list = {0};
    const char *name;
    json_t *item;
    bool is_bias = s->kind == SETTING_BIAS;
    json_object_foreach ((json_t *)value, name, item) {
        uint64_t token = 0;
        bool padded = name[0] == '0' && name[1];
        if (!is_bias || (decimal_parse(span_of(name), &token) && token <= INT32_MAX && !padded))
            vec_push(&list, (entry){(int64_t)token, name, item});
    }
    sort_entries(&list);
    json_t *out = json_object();
    for (size_t i = 0; i < list.n; i++) {
        const entry *e = &list.at[i];
        json_object_set_new(out, e->name,
                            is_bias ? canonical_real(s, e->value) : json_deep_copy(e->value));
    }
    vec_free(&list);
    if (json_is_object(value) && json_object_size(out) == json_object_size(value))
        return out;
    json_decref(out);
    return NULL;
}

static json_t *canonical(const setting *s, const json_t *value)
{
    switch (s->kind) {
    case SETTING_REAL:
        return canonical_real(s, value);
    case SETTING_WHOLE:
        return canonical_whole(s, value);
    case SETTING_BOOL:
        return json_is_boolean(value) ? json_boolean(json_is_true(value)) : NULL;
    case SETTING_SEED:
        return canonical_seed(value);
    case SETTING_STRINGS:
        return canonical_strings(value);
    case SETTING_TOKENS:
        return canonical_tokens(value);
    case SETTING_BIAS:
    case SETTING_OBJECT:
        break;
    }
    return canonical_object(s, value);
}

/* Checks `value`, and gives its canonical form. The caller owns *out. */
static status setting_read(const setting *s, const json_t *value, json_t **out, diag *err)
{
    static const char *const wanted[] = {
        [SETTING_REAL] = "a number",
        [SETTING_WHOLE] = "a whole number",
        [SETTING_BOOL] = "true or false",
        [SETTING_SEED] = "a 64-bit whole number, or one written as a decimal string",
        [SETTING_STRINGS] = "a string or a list of strings, none of them empty",
        [SETTING_TOKENS] = "a list of token ids",
        [SETTING_BIAS] = "an object that maps token ids to numbers",
        [SETTING_OBJECT] = "an object",
    };
    if ((*out = canonical(s, value)))
        return OK;
    if (s->least == s->most)
        return diag_field(err, s->name, "%s must be %s", s->name, wanted[s->kind]);
    return diag_field(err, s->name, "%s must be %s from %.10g to %.10g", s->name, wanted[s->kind],
                      s->least, s->most);
}

status settings_read(const json_t *from, json_t *into, diag *err)
{
    for (const setting *s = settings; s < settings + n_settings; s++) {
        json_t *value = json_member(from, s->name);
        if (value) {
            TRY(setting_read(s, value, &value, err));
            json_object_set_new(into, s->name, value);
        }
    }
    return OK;
}

json_t *setting_fallback(const setting *s)
{
    if (!s->fallback)
        return NULL;
    json_t *written = json_loads(s->fallback, JSON_DECODE_ANY, NULL);
    json_t *value = canonical(s, written);
    json_decref(written);
    return value;
}

bool setting_exceeds(const setting *s, const json_t *value, const json_t *ceiling)
{
    if (!value || (s->unbounded && json_integer_value(value) == strtol(s->unbounded, NULL, 10)))
        return true;
    return json_number_value(value) > json_number_value(ceiling);
}
