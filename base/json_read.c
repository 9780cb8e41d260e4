#include "base/json_read.h"

#include "base/file.h"
#include "base/number.h"
#include "base/utf8.h"

/* About what jansson allocates on a 64-bit machine. An item is a number, and its place in a list.
 */
enum { OBJECT_BYTES = 256, ARRAY_BYTES = 160, STRING_BYTES = 80, ITEM_BYTES = 40 };

/* The place of the quote that closes the string opened at `at`, or a place past the text. */
static size_t string_end(span text, size_t at)
{
    for (at++; at < text.n && text.at[at] != '"'; at++)
        at += text.at[at] == '\\';
    return at;
}

status json_allow(json_allowance *allowance, span text, diag *err)
{
    size_t used = allowance->used, most = allowance->mebibytes << 20;
    ptrdiff_t depth = 0;
    for (size_t i = 0; i < text.n && depth <= JSON_MAX_DEPTH && used <= most; i++) {
        char c = text.at[i];
        if (c == '"') {
            size_t end = string_end(text, i);
            used += STRING_BYTES + end - i;
            i = end;
        } else if (c == ',') {
            used += ITEM_BYTES;
        } else if (c == '{' || c == '[') {
            used += c == '{' ? OBJECT_BYTES : ARRAY_BYTES;
            depth++;
        } else {
            depth -= c == '}' || c == ']';
        }
    }
    if (depth > JSON_MAX_DEPTH)
        return diag_set(err, ERR_BAD_INPUT, "the JSON nests deeper than %d levels", JSON_MAX_DEPTH);
    if (used > most)
        return diag_set(err, ERR_BAD_INPUT,
                        "the JSON has too many values: once parsed, they would pass the limit of "
                        "%zu MiB",
                        allowance->mebibytes);
    allowance->used = used;
    return OK;
}

status json_parse_within(json_allowance *allowance, span text, size_t flags, json_t **out,
                         diag *err)
{
    *out = NULL;
    text = skip_byte_order_mark(text);
    TRY(utf8_check("the text", text, err));
    TRY(json_allow(allowance, text, err));

    json_error_t why;
    *out = json_loadb(text.n ? text.at : "", text.n,
                      flags | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &why);
    if (*out)
        return OK;
    if (!why.text[0]) /* jansson has no words for a failed allocation */
        return diag_set(err, ERR_UNAVAILABLE, "there is not enough memory to parse the JSON");
    if (why.line > 1)
        return diag_set(err, ERR_BAD_INPUT, "invalid JSON at line %d, column %d: %s", why.line,
                        why.column, why.text);
    return diag_set(err, ERR_BAD_INPUT, "invalid JSON at column %d: %s", why.column, why.text);
}

status json_parse(span text, size_t flags, json_t **out, diag *err)
{
    return json_parse_within(&(json_allowance){.mebibytes = JSON_MAX_TREE_MIB}, text, flags, out,
                             err);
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
