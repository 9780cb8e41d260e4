#include "base/json_mend.h"

size_t json_string_end(span text, size_t at)
{
    for (at++; at < text.n && text.at[at] != '"'; at++)
        at += text.at[at] == '\\';
    return at;
}

/* ---- Surrogates ---- */

enum { ESCAPE_BYTES = 6 };

/* Whether \udXyz stands at `at`, with X among `halves`. */
static bool is_surrogate(const buf *text, size_t at, const char *halves)
{
    static const char hex[] = "0123456789abcdefABCDEF";
    const char *e = text->at + at;
    return at + ESCAPE_BYTES <= text->n && e[0] == '\\' && e[1] == 'u' && char_in(e[2], "dD") &&
           char_in(e[3], halves) && char_in(e[4], hex) && char_in(e[5], hex);
}

size_t json_mend_surrogates(buf *text)
{
    static const char high[] = "89abAB", low[] = "cdefCDEF", replacement[] = {'f', 'f', 'f', 'd'};
    size_t n = 0;
    for (size_t i = 0; i < text->n; i++) {
        if (text->at[i] != '\\')
            continue;
        if (is_surrogate(text, i, high) && is_surrogate(text, i + ESCAPE_BYTES, low)) {
            i += ESCAPE_BYTES;
        } else if (is_surrogate(text, i, high) || is_surrogate(text, i, low)) {
            memcpy(text->at + i + 2, replacement, sizeof replacement);
            n++;
        }
        i++;
    }
    return n;
}

/* ---- Numbers ---- */

/* Cuts the next number from `rest`, which starts outside a string. Empty if there is none. */
static span cut_number(span *rest)
{
    size_t start = 0;
    while (start < rest->n && !char_in(rest->at[start], "-0123456789"))
        start = 1 + (rest->at[start] == '"' ? json_string_end(*rest, start) : start);
    if (start >= rest->n)
        return *rest = span_of("");
    size_t end = start;
    while (end < rest->n && char_in(rest->at[end], "0123456789-+.eE"))
        end++;
    span number = {rest->at + start, end - start};
    *rest = (span){rest->at + end, rest->n - end};
    return number;
}

/* Whether it is one well-formed number, and too large for jansson. */
static bool is_long(span number)
{
    enum { DIGITS_THAT_ALWAYS_FIT = 18 };
    if (number.n <= DIGITS_THAT_ALWAYS_FIT && !memchr(number.at, 'e', number.n) &&
        !memchr(number.at, 'E', number.n))
        return false;
    json_error_t why;
    json_t *value = json_loadb(number.at, number.n, JSON_DECODE_ANY, &why);
    bool overflows = !value && json_error_code(&why) == json_error_numeric_overflow;
    json_decref(value);
    return overflows && (size_t)why.position == number.n;
}

size_t json_blank_long_numbers(buf *text)
{
    size_t n = 0;
    for (span rest = buf_span(text), number; (number = cut_number(&rest)).n;) {
        if (!is_long(number))
            continue;
        char *place = text->at + (number.at - text->at);
        memset(place, ' ', number.n);
        *place = '0';
        n++;
    }
    return n;
}

static json_t *long_number_new(span digits)
{
    buf marked = {0};
    buf_add_char(&marked, JSON_LONG_MARK);
    buf_add_span(&marked, digits);
    json_t *value = json_stringn_nocheck(marked.at, marked.n);
    buf_free(&marked);
    return value;
}

/* Members keep their order and no key repeats, so the tree has its numbers in the text's order.
 * Returns what takes the place of `value`, or NULL if it stays. */
static json_t *restore(json_t *value, span *rest, bool all)
{
    if (json_is_number(value)) {
        span number = cut_number(rest);
        return all || is_long(number) ? long_number_new(number) : NULL;
    }
    json_t *restored;
    for (size_t i = 0; i < json_array_size(value); i++)
        if ((restored = restore(json_array_get(value, i), rest, all)))
            json_array_set_new(value, i, restored);
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        if ((restored = restore(json_object_iter_value(at), rest, all)))
            json_object_iter_set_new(value, at, restored);
    return NULL;
}

json_t *json_restore_numbers(json_t *tree, span text, bool all)
{
    json_t *restored = restore(tree, &text, all);
    if (!restored)
        return tree;
    json_decref(tree);
    return restored;
}
