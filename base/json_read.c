#include "base/json_read.h"

#include "base/file.h"
#include "base/number.h"
#include "base/utf8.h"

static bool nests_too_deep(span text)
{
    int depth = 0;
    bool quoted = false;
    for (size_t i = 0; i < text.n && depth <= JSON_MAX_DEPTH; i++) {
        char c = text.at[i];
        if (c == '"')
            quoted = !quoted;
        else if (quoted)
            i += c == '\\';
        else
            depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    }
    return depth > JSON_MAX_DEPTH;
}

status json_parse(span text, size_t flags, json_t **out, diag *err)
{
    *out = NULL;
    text = skip_byte_order_mark(text);
    size_t valid = utf8_valid_prefix(text.at, text.n);
    if (valid < text.n)
        return diag_set(err, ERR_BAD_INPUT,
                        "the text is not UTF-8 (byte 0x%02x at offset %zu); save it as UTF-8",
                        (uint8_t)text.at[valid], valid);
    if (nests_too_deep(text))
        return diag_set(err, ERR_BAD_INPUT, "the JSON nests deeper than %d levels", JSON_MAX_DEPTH);

    json_error_t why;
    *out = json_loadb(text.n ? text.at : "", text.n,
                      flags | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &why);
    if (*out)
        return OK;
    if (why.line > 1)
        return diag_set(err, ERR_BAD_INPUT, "invalid JSON at line %d, column %d: %s", why.line,
                        why.column, why.text);
    return diag_set(err, ERR_BAD_INPUT, "invalid JSON at column %d: %s", why.column, why.text);
}

status json_parse_file(const char *path, size_t limit, size_t flags, json_t **out, diag *err)
{
    buf text = {0};
    *out = NULL;
    status s = file_read(path, limit, &text, err);
    if (s == OK && (s = json_parse(buf_span(&text), flags, out, err)) != OK)
        diag_prefix(err, "%s", path);
    buf_free(&text);
    return s;
}

json_t *json_member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

const char *json_member_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

span json_span(const json_t *value)
{
    if (!json_is_string(value))
        return span_of("");
    return (span){json_string_value(value), json_string_length(value)};
}

bool json_whole(const json_t *value, int64_t *out)
{
    if (json_is_integer(value)) {
        *out = json_integer_value(value);
        return true;
    }
    double real = json_real_value(value);
    if (!json_is_real(value) || real < -0x1p53 || real > 0x1p53 || real != (double)(int64_t)real)
        return false;
    *out = (int64_t)real;
    return true;
}

bool json_decimal(const json_t *value, uint64_t *out)
{
    return decimal_parse(json_span(value), out);
}
