#include "library/flags/json_options.h"

#include "base/json_read.h"

static status refuse_unknown(const flag *const *lists, const char *name, diag *err)
{
    buf known = {0};
    for (size_t i = 0; i < MAX_FLAG_LISTS && lists[i]; i++)
        for (const flag *f = lists[i]; f->name; f++)
            buf_printf(&known, "%s%s", known.n ? ", " : "", f->name);
    diag_field(err, name, "unknown option \"%.60s\"; this call takes %s", name, known.at);
    buf_free(&known);
    return err->code;
}

static status take_switch(const flag *f, const json_t *value, json_options *out, diag *err)
{
    if (!json_is_boolean(value))
        return diag_field(err, f->name, "the option \"%s\" must be true or false", f->name);
    if (json_is_true(value))
        vec_push(&out->args.given, (given_flag){f, ""});
    return OK;
}

static status take_value(const flag *f, json_t *value, json_options *out, diag *err)
{
    int64_t whole;
    json_t *text =
        json_whole(value, &whole) ? json_sprintf("%lld", (long long)whole) : json_incref(value);
    json_array_append_new(out->strings, text);
    if (!json_is_string(text))
        return diag_field(err, f->name, "the option \"%s\" must be a string or a whole number%s",
                          f->name, f->repeats ? ", or an array of them" : "");
    if (strlen(json_string_value(text)) != json_string_length(text))
        return diag_field(err, f->name, "the option \"%s\" holds a NUL character", f->name);
    vec_push(&out->args.given, (given_flag){f, json_string_value(text)});
    return OK;
}

/* An empty array is refused, lest a list that came out empty should select everything. */
static status take_member(const flag *f, json_t *value, json_options *out, diag *err)
{
    if (json_is_null(value))
        return OK;
    if (!f->value)
        return take_switch(f, value, out, err);
    if (!f->repeats || !json_is_array(value))
        return take_value(f, value, out, err);
    size_t n = json_array_size(value);
    if (n == 0 || n > OPTIONS_MAX_VALUES)
        return diag_field(err, f->name, "the option \"%s\" has %zu values, but takes from 1 to %d",
                          f->name, n, OPTIONS_MAX_VALUES);
    for (size_t i = 0; i < n; i++)
        TRY(take_value(f, json_array_get(value, i), out, err));
    return OK;
}

static status take_members(const flag *const *lists, json_t *object, json_options *out, diag *err)
{
    if (!json_is_object(object))
        return diag_set(err, ERR_BAD_INPUT, "the options must be a JSON object");
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value) {
        const flag *f = flag_named(lists, span_of(name));
        TRY(f ? take_member(f, value, out, err) : refuse_unknown(lists, name, err));
    }
    return OK;
}

status json_options_parse(const flag *const *lists, const char *text, json_options *out, diag *err)
{
    *out = (json_options){.strings = json_array()};
    if (!text)
        return OK;
    if (strnlen(text, OPTIONS_MAX_BYTES + 1) > OPTIONS_MAX_BYTES)
        return diag_set(err, ERR_BAD_INPUT, "the options are longer than the limit of %d MiB",
                        OPTIONS_MAX_BYTES >> 20);
    json_t *object;
    if (json_parse(span_of(text), 0, &object, err) != OK)
        return diag_prefix(err, "the options");
    status s = take_members(lists, object, out, err);
    json_decref(object);
    return s;
}

void json_options_free(json_options *o)
{
    args_free(&o->args);
    json_decref(o->strings);
}
