#include "base/json_read.h"

#include <math.h>

#include "base/file.h"
#include "base/json_mend.h"
#include "base/number.h"
#include "base/utf8.h"

/* About what jansson allocates on a 64-bit machine. An item is a number in a list. */
enum { OBJECT_BYTES = 256, ARRAY_BYTES = 160, STRING_BYTES = 80, ITEM_BYTES = 40 };

static status check_room(const json_allowance *allowance, size_t used, diag *err)
{
    if (used <= allowance->mebibytes << 20)
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "the JSON has too many values: once parsed, they would pass the limit of "
                    "%zu MiB",
                    allowance->mebibytes);
}

status json_allow(json_allowance *allowance, span text, diag *err)
{
    size_t used = allowance->used, most = allowance->mebibytes << 20;
    ptrdiff_t depth = 0;
    for (size_t i = 0; i < text.n && depth <= JSON_MAX_DEPTH && used <= most; i++) {
        char c = text.at[i];
        if (c == '"') {
            size_t end = json_string_end(text, i);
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
    TRY(check_room(allowance, used, err));
    allowance->used = used;
    return OK;
}

static status load(span text, size_t flags, json_t **out, diag *err)
{
    json_error_t why;
    flags = (flags & ~(size_t)(JSON_AS_SENT | JSON_KEEP_DIGITS)) | JSON_REJECT_DUPLICATES |
            JSON_ALLOW_NUL;
    *out = json_loadb(text.n ? text.at : "", text.n, flags | JSON_DECODE_ANY, &why);
    if (*out)
        return OK;
    if (!why.text[0]) /* jansson has no words for a failed allocation */
        return diag_set(err, ERR_UNAVAILABLE, "there is not enough memory to parse the JSON");
    enum json_error_code code = json_error_code(&why);
    const char *what = "invalid JSON", *advice = "";
    if (code == json_error_duplicate_key || code == json_error_null_byte_in_key) {
        what = "ambiguous JSON";
        advice = code == json_error_duplicate_key ? "; readers differ on which value counts"
                                                  : "; readers differ on where the key ends";
    }
    if (why.line > 1)
        return diag_set(err, ERR_BAD_INPUT, "%s at line %d, column %d: %s%s", what, why.line,
                        why.column, why.text, advice);
    return diag_set(err, ERR_BAD_INPUT, "%s at column %d: %s%s", what, why.column, why.text,
                    advice);
}

/* Follows a refusal by `load`, which stands if there is nothing to mend. */
static status load_mended(json_allowance *allowance, span text, size_t flags, json_t **out,
                          diag *err)
{
    buf mended = {0};
    buf_add_span(&mended, text);
    size_t surrogates = flags & JSON_MEND_SURROGATES ? json_mend_surrogates(&mended) : 0;
    size_t numbers = flags & JSON_KEEP_LONG ? json_blank_long_numbers(&mended) : 0;
    size_t used = allowance->used + numbers * STRING_BYTES;
    status s = surrogates || numbers ? check_room(allowance, used, err) : err->code;
    if (s == OK)
        s = load(buf_span(&mended), flags, out, err);
    buf_free(&mended);
    if (s == OK && numbers)
        allowance->used = used;
    if (s == OK && numbers && !(flags & JSON_KEEP_DIGITS))
        *out = json_restore_numbers(*out, text, false);
    return s;
}

status json_parse_within(json_allowance *allowance, span text, size_t flags, json_t **out,
                         diag *err)
{
    *out = NULL;
    text = skip_byte_order_mark(text);
    TRY(utf8_check("the text", text, err));
    TRY(json_allow(allowance, text, err));
    diag refusal;
    status s = load(text, flags, out, &refusal);
    if (s == ERR_BAD_INPUT && flags & JSON_AS_SENT)
        s = load_mended(allowance, text, flags, out, &refusal);
    if (s == OK && flags & JSON_KEEP_DIGITS)
        *out = json_restore_numbers(*out, text, true);
    if (s != OK)
        *err = refusal;
    return s;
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

bool json_long_number(const json_t *value, span *digits)
{
    const char *stored = (json_string_value)(value);
    if (!stored || *stored != JSON_LONG_MARK)
        return false;
    if (digits)
        *digits = (span){stored + 1, json_string_length(value) - 1};
    return true;
}

const char *json_text(const json_t *value)
{
    return json_long_number(value, NULL) ? NULL : (json_string_value)(value);
}

bool json_is_any_number(const json_t *value)
{
    return json_is_number(value) || json_long_number(value, NULL);
}

double json_nearest_double(const json_t *value)
{
    span digits;
    if (!json_long_number(value, &digits))
        return json_number_value(value);
    json_t *real = json_loadb(digits.at, digits.n, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    double nearest = real ? json_real_value(real) : *digits.at == '-' ? -INFINITY : INFINITY;
    json_decref(real);
    return nearest;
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

bool json_member_is(const json_t *object, const char *key, const char *text)
{
    return span_is(json_span(json_member(object, key)), text);
}

span json_span(const json_t *value)
{
    if (!json_is_string(value))
        return span_of("");
    return (span){json_string_value(value), json_string_length(value)};
}

bool json_lists(const json_t *array, const char *text)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (span_is(json_span(json_array_get(array, i)), text))
            return true;
    return false;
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
