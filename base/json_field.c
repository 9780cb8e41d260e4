#include "base/json_field.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

status field_bool(const json_t *object, const char *key, bool *out, diag *err)
{
    const json_t *value = json_member(object, key);
    if (value && !json_is_boolean(value))
        return diag_field(err, key, "%s must be true or false", key);
    if (value)
        *out = json_is_true(value);
    return OK;
}

status field_int(const json_t *object, const char *key, int32_t least, int32_t most, int32_t *out,
                 diag *err)
{
    const json_t *value = json_member(object, key);
    int64_t whole;
    if (!value)
        return OK;
    if (!json_whole(value, &whole) || whole < least || whole > most)
        return diag_field(err, key, "%s must be a whole number from %d to %d", key, least, most);
    *out = (int32_t)whole;
    return OK;
}

status field_typed(const json_t *object, const char *key, json_type type, json_t **out, diag *err)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "a list", [JSON_STRING] = "a string"};
    json_t *value = json_member(object, key);
    if (value && (json_typeof(value) != type || json_long_number(value, NULL)))
        return diag_field(err, key, "%s must be %s", key, names[type]);
    if (value)
        *out = value;
    return OK;
}

status field_text(const json_t *object, const char *key, size_t limit, const char **out, diag *err)
{
    json_t *value = NULL;
    TRY(field_typed(object, key, JSON_STRING, &value, err));
    span text = json_span(value);
    if (text.n > limit)
        return diag_field(err, key, "%s has %zu bytes; the limit is %zu", key, text.n, limit);
    if (strlen(text.at) != text.n)
        return diag_field(err, key, "%s must not hold a NUL character", key);
    if (value)
        *out = text.at;
    return OK;
}

bool word_listed(const char *words, span word)
{
    while (*words) {
        size_t n = strcspn(words, ",");
        if (span_equal((span){words, n}, word))
            return true;
        words += n + strspn(words + n, ", ");
    }
    return false;
}

status field_word(const json_t *object, const char *key, const char *words, const char **out,
                  diag *err)
{
    const json_t *value = json_member(object, key);
    if (!value)
        return OK;
    if (!json_is_string(value))
        return diag_field(err, key, "%s must be a string, one of: %s", key, words);
    if (!word_listed(words, json_span(value)))
        return diag_field(err, key, "%s \"%.64s\" is not supported; it must be one of: %s", key,
                          json_span(value).at, words);
    *out = json_string_value(value);
    return OK;
}

status fields_only(const json_t *object, const char *keys, diag *err)
{
    if (!json_is_object(object))
        return diag_set(err, ERR_BAD_INPUT, "it must be an object, with members among: %s", keys);
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value)
        if (!json_is_null(value) && !word_listed(keys, span_of(key)))
            return diag_field(err, key, "\"%.64s\" is not one of: %s", key, keys);
    return OK;
}

bool is_simple_name(span name, size_t limit, const char *others)
{
    if (name.n < 1 || name.n > limit)
        return false;
    for (size_t i = 0; i < name.n; i++) {
        char c = name.at[i], lower = (char)(c | 0x20);
        if (!(lower >= 'a' && lower <= 'z') && !(c >= '0' && c <= '9') && !(c && strchr(others, c)))
            return false;
    }
    return true;
}

status field_within(status s, diag *err, const char *format, ...)
{
    if (s == OK)
        return OK;
    char place[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(place, sizeof place, format, args);
    va_end(args);

    diag inner = *err;
    buf param = {0};
    buf_printf(&param, "%s%s%s", place, inner.param[0] ? "." : "", inner.param);
    diag_field(err, param.at, "%s: %s", place, inner.message);
    buf_free(&param);
    err->reason = inner.reason;
    return err->code = s;
}
