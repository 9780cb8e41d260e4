/* The methods of Python's str. */
#include "text/jinja/builtin.h"
#include "text/jinja/format.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/unicode.h"

value jinja_run_strip(jinja_state *s, const arguments *a)
{
    value result = jv_str(s, a->self);
    bool has_set = jv_is_given(a->at[0]);
    span set = has_set ? jv_as_text(s, a->at[0]) : span_of("");
    result.text = jinja_strip(s, result.text, a->callee->variant, has_set ? &set : NULL);
    return result;
}

value jinja_run_recase(jinja_state *s, const arguments *a)
{
    value result = jinja_recase(s, jv_str(s, a->self).text, a->callee->variant);
    result.markup = a->self.markup && a->callee->variant != CASE_TITLE_WORDS;
    return result;
}

value jinja_run_pad(jinja_state *s, const arguments *a)
{
    char align = (char)a->callee->variant;
    span fill = jv_as_text(s, jv_or(a->at[1], jv_literal(align == '=' ? "0" : " ")));
    if (jinja_length(s, fill) != 1)
        jinja_fail(s, "%s fills with exactly one character", a->callee->name);
    value out = jv_literal("");
    int64_t width = jv_as_whole(s, jv_or(a->at[0], jv_int(80)));
    jinja_add_padded(s, &out, jinja_subject(s, a), width, align, fill);
    return out;
}

/* A count of splits or replacements, where none or a negative one means no limit. */
static uint64_t limit_of(jinja_state *s, value count)
{
    return jv_is_given(count) ? (uint64_t)jv_as_whole(s, count) : UINT64_MAX;
}

static span before(span text, const char *place)
{
    return span_between(text, 0, (size_t)(place - text.at));
}

static span after(span text, const char *place, span part)
{
    return span_between(text, (size_t)(place - text.at) + part.n, text.n);
}

value jinja_replace(jinja_state *s, span text, span old, span replacement, value count)
{
    value out = jv_literal("");
    const char *found;
    for (uint64_t left = limit_of(s, count); left && (found = jinja_find(s, text, old)); left--) {
        jv_add_span(s, &out, before(text, found));
        jv_add_span(s, &out, replacement);
        text = after(text, found, old);
        if (old.n)
            continue;
        /* The empty string is found before each character, and once at the end. */
        if (!text.n)
            break;
        size_t first = jinja_offset(s, text, 1);
        jv_add_span(s, &out, span_between(text, 0, first));
        text = span_between(text, first, text.n);
    }
    return jv_binary(s, OP_ADD, out, jv_string(text));
}

static value run_replace(jinja_state *s, const arguments *a)
{
    return jinja_replace(s, jinja_subject(s, a), jv_as_text(s, a->at[0]), jv_as_text(s, a->at[1]),
                         a->at[2]);
}

static const char *find_from(jinja_state *s, text_side side, span text, span part)
{
    return side == SIDE_LEFT ? jinja_find(s, text, part) : jinja_find_last(s, text, part);
}

static span separator_of(jinja_state *s, value v)
{
    span separator = jv_as_text(s, v);
    if (!separator.n)
        jinja_fail(s, "the separator is empty");
    return separator;
}

static void split_at(jinja_state *s, value parts, span text, span separator, text_side side,
                     uint64_t limit)
{
    for (const char *found; limit && (found = find_from(s, side, text, separator)); limit--) {
        span left = before(text, found), right = after(text, found, separator);
        jv_push(s, parts, jv_string(side == SIDE_LEFT ? left : right));
        text = side == SIDE_LEFT ? right : left;
    }
    jv_push(s, parts, jv_string(text));
}

/* Takes the characters on one side of *text, as far as the first white space. */
static span take_word(span *text, text_side side)
{
    bool left = side == SIDE_LEFT;
    size_t cut = left ? 0 : text->n;
    for (size_t at = cut; at != (left ? text->n : 0); cut = at)
        if (jinja_is_space(left ? character_next(*text, &at) : character_previous(*text, &at)))
            break;
    span head = span_between(*text, 0, cut), tail = span_between(*text, cut, text->n);
    *text = left ? tail : head;
    return left ? head : tail;
}

static void split_words(jinja_state *s, value parts, span text, text_side side, uint64_t limit)
{
    jinja_spend_bytes(s, text.n);
    for (; (text = jinja_strip(s, text, side, NULL)).n && limit; limit--)
        jv_push(s, parts, jv_string(take_word(&text, side)));
    if (text.n)
        jv_push(s, parts, jv_string(text));
}

static value run_split(jinja_state *s, const arguments *a)
{
    value parts = jv_empty(s, V_LIST), unset = {0};
    text_side side = a->callee->variant;
    span text = jinja_subject(s, a);
    uint64_t limit = limit_of(s, a->at[1]);
    if (jv_is_given(a->at[0]))
        split_at(s, parts, text, separator_of(s, a->at[0]), side, limit);
    else
        split_words(s, parts, text, side, limit);
    return side == SIDE_LEFT ? parts : jv_slice(s, parts, unset, unset, jv_int(-1));
}

static value run_splitlines(jinja_state *s, const arguments *a)
{
    return jinja_lines(s, jinja_subject(s, a), jv_truth(a->at[0]));
}

static value run_partition(jinja_state *s, const arguments *a)
{
    span text = jinja_subject(s, a), separator = separator_of(s, a->at[0]);
    const char *found = find_from(s, a->callee->variant, text, separator);
    if (!found) {
        found = a->callee->variant == SIDE_LEFT ? text.at + text.n : text.at;
        separator.n = 0;
    }
    value parts = jv_empty(s, V_TUPLE);
    jv_push(s, parts, jv_string(before(text, found)));
    jv_push(s, parts, separator.n ? a->at[0] : jv_string(separator));
    jv_push(s, parts, jv_string(after(text, found, separator)));
    return parts;
}

/* The part of the subject between the arguments `start` and `end`; false where Python finds not
 * even the empty string in it. */
static bool searched_part(jinja_state *s, const arguments *a, span *part)
{
    value start = a->at[1], end = a->at[2], unset = {0};
    *part = jv_slice(s, a->self, start, end, unset).text;
    if (part->n || !jv_is_given(start))
        return true;
    span head = jv_slice(s, a->self, unset, end, unset).text;
    return part->at <= head.at + head.n && start.whole <= (int64_t)jinja_length(s, head);
}

static bool has_affix(jinja_state *s, span text, span affix, text_side side)
{
    jinja_spend_bytes(s, affix.n);
    return affix.n <= text.n &&
           span_equal((span){text.at + (side == SIDE_LEFT ? 0 : text.n - affix.n), affix.n}, affix);
}

static value run_has_affix(jinja_state *s, const arguments *a)
{
    sequence choices =
        a->at[0].kind == V_TUPLE ? *a->at[0].seq : (sequence){.items = a->at, .n = 1};
    span text;
    bool searched = searched_part(s, a, &text);
    for (size_t i = 0; i < choices.n; i++)
        if (has_affix(s, text, jv_as_text(s, jv_at(&choices, i)), a->callee->variant))
            return jv_bool(searched);
    return jv_bool(false);
}

static value run_remove_affix(jinja_state *s, const arguments *a)
{
    span text = jinja_subject(s, a), affix = jv_as_text(s, a->at[0]);
    if (!has_affix(s, text, affix, a->callee->variant))
        return a->self;
    return jv_string(a->callee->variant == SIDE_LEFT ? after(text, text.at, affix)
                                                     : span_between(text, 0, text.n - affix.n));
}

static value run_find(jinja_state *s, const arguments *a)
{
    span text, part = jv_as_text(s, a->at[0]);
    const char *found =
        searched_part(s, a, &text) ? find_from(s, a->callee->variant, text, part) : NULL;
    return jv_int(found ? (int64_t)jinja_length(s, before(a->self.text, found)) : -1);
}

static value run_index(jinja_state *s, const arguments *a)
{
    value index = run_find(s, a);
    if (index.whole < 0)
        jinja_fail(s, "%s did not find the substring", a->callee->name);
    return index;
}

static value run_count(jinja_state *s, const arguments *a)
{
    span text, part = jv_as_text(s, a->at[0]);
    int64_t count = 0;
    if (!searched_part(s, a, &text))
        return jv_int(0);
    if (!part.n)
        return jv_int((int64_t)jinja_length(s, text) + 1);
    for (const char *found; (found = jinja_find(s, text, part)); count++)
        text = after(text, found, part);
    return jv_int(count);
}

static value run_join(jinja_state *s, const arguments *a)
{
    sequence items = jv_iterate(s, a->at[0]);
    for (size_t i = 0; i < items.n; i++)
        jv_as_text(s, jv_at(&items, i));
    return jv_join(s, &items, jinja_subject(s, a));
}

static value run_format(jinja_state *s, const arguments *a)
{
    sequence positional = jinja_positional(a);
    return jinja_brace_format(s, jinja_subject(s, a), &positional, a->named);
}

enum { ALL_SPACES, ALL_LETTERS, ALL_DIGITS, ALL_ALPHANUMERIC };

static value run_is_all(jinja_state *s, const arguments *a)
{
    static bool (*const classes[])(int32_t) = {jinja_is_space, jinja_is_letter, jinja_is_digit,
                                               jinja_is_alphanumeric};
    span text = a->self.text;
    bool all = text.n > 0;
    for (size_t at = 0; all && at < text.n; jinja_spend(s, 1)) {
        int32_t c = character_next(text, &at);
        all = classes[a->callee->variant](c);
        /* Python counts some other numerals, such as superscripts, by a table of its own. */
        if (!all && a->callee->variant == ALL_DIGITS && jinja_is_alphanumeric(c) &&
            !jinja_is_letter(c))
            jinja_refuse(s, "'%s' on the numeral U+%04X", a->callee->name, (unsigned)c);
    }
    return jv_bool(all);
}

static value run_has_case(jinja_state *s, const arguments *a)
{
    return jv_bool(jinja_has_case(s, a->self.text, a->callee->variant));
}

const builtin jinja_string_methods[] = {
    {"startswith", run_has_affix, "prefix start end", 1, SIDE_LEFT},
    {"endswith", run_has_affix, "suffix start end", 1, SIDE_RIGHT},
    {"strip", jinja_run_strip, "chars", 0, SIDE_BOTH},
    {"lstrip", jinja_run_strip, "chars", 0, SIDE_LEFT},
    {"rstrip", jinja_run_strip, "chars", 0, SIDE_RIGHT},
    {"removeprefix", run_remove_affix, "prefix", 1, SIDE_LEFT},
    {"removesuffix", run_remove_affix, "suffix", 1, SIDE_RIGHT},
    {"split", run_split, "sep maxsplit", 0, SIDE_LEFT},
    {"rsplit", run_split, "sep maxsplit", 0, SIDE_RIGHT},
    {"splitlines", run_splitlines, "keepends", 0, 0},
    {"partition", run_partition, "sep", 1, SIDE_LEFT},
    {"rpartition", run_partition, "sep", 1, SIDE_RIGHT},
    {"find", run_find, "sub start end", 1, SIDE_LEFT},
    {"rfind", run_find, "sub start end", 1, SIDE_RIGHT},
    {"index", run_index, "sub start end", 1, SIDE_LEFT},
    {"rindex", run_index, "sub start end", 1, SIDE_RIGHT},
    {"count", run_count, "sub start end", 1, 0},
    {"replace", run_replace, "old new count", 2, 0},
    {"join", run_join, "iterable", 1, 0},
    {"format", run_format, NULL, 0, 0},
    {"lower", jinja_run_recase, "", 0, CASE_LOWER},
    {"upper", jinja_run_recase, "", 0, CASE_UPPER},
    {"capitalize", jinja_run_recase, "", 0, CASE_CAPITALIZE},
    {"title", jinja_run_recase, "", 0, CASE_TITLE},
    {"ljust", jinja_run_pad, "width fillchar", 1, '<'},
    {"rjust", jinja_run_pad, "width fillchar", 1, '>'},
    {"center", jinja_run_pad, "width fillchar", 1, 'c'},
    {"zfill", jinja_run_pad, "width", 1, '='},
    {"isspace", run_is_all, "", 0, ALL_SPACES},
    {"isalpha", run_is_all, "", 0, ALL_LETTERS},
    {"isdigit", run_is_all, "", 0, ALL_DIGITS},
    {"isdecimal", run_is_all, "", 0, ALL_DIGITS},
    {"isalnum", run_is_all, "", 0, ALL_ALPHANUMERIC},
    {"islower", run_has_case, "", 0, CASE_LOWER},
    {"isupper", run_has_case, "", 0, CASE_UPPER},
    {.name = "casefold"},
    {.name = "encode"},
    {.name = "expandtabs"},
    {.name = "format_map"},
    {.name = "isascii"},
    {.name = "isidentifier"},
    {.name = "isnumeric"},
    {.name = "isprintable"},
    {.name = "istitle"},
    {.name = "maketrans"},
    {.name = "swapcase"},
    {.name = "translate"},
    {0},
};
