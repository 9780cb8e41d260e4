#include "base/unicode/properties.h"
#include "text/grammar/parts.h"
#include "text/grammar/regex.h"
#include "text/grammar/scanner.h"

/* What an escape gives when it stands for a class, which it has added to the list. */
#define WHOLE_CLASS UINT32_MAX

/* Each ends in a range that starts at 0. */
static const char_range digits[] = {{'0', '9'}, {0}};
static const char_range word_chars[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}, {0}};
static const char_range line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}, {0}};
static const char_range spaces[] = {{'\t', '\r'},
                                    {' ', ' '},
                                    {0xa0, 0xa0},
                                    {0x1680, 0x1680},
                                    {0x2000, 0x200a},
                                    {0x2028, 0x2029},
                                    {0x202f, 0x202f},
                                    {0x205f, 0x205f},
                                    {0x3000, 0x3000},
                                    {0xfeff, 0xfeff},
                                    {0}};

static const struct {
    const char *name, *category;
} category_names[] = {
    {"Letter", "L"},
    {"Lowercase_Letter", "Ll"},
    {"Uppercase_Letter", "Lu"},
    {"Mark", "M"},
    {"Number", "N"},
    {"Decimal_Number", "Nd"},
    {"digit", "Nd"},
    {"Symbol", "S"},
    {"Punctuation", "P"},
    {"Separator", "Z"},
    {"Control", "Cc"},
};

/* Frees `members`. */
static void add_class(range_list *out, range_list *members, bool inverted)
{
    if (inverted)
        ranges_invert(members);
    vec_append(out, members->at, members->n);
    vec_free(members);
}

static uint32_t add_table(range_list *out, const char_range *table, bool inverted)
{
    range_list members = {0};
    for (; table->low; table++)
        vec_push(&members, *table);
    add_class(out, &members, inverted);
    return WHOLE_CLASS;
}

/* The set of a general category, such as "L" or "Lu". */
static const form_set *category_set(grammar_builder *b, span name)
{
    memo *m = MEMO(b, (uint8_t)name.at[0], name.n > 1 ? (uint8_t)name.at[1] : 0);
    if (!m->known && builder_spend(b, LAST_CHAR / 2)) {
        uint32_t wanted = unicode_categories_named(name);
        range_list members = {0};
        for (uint32_t c = 0; c <= LAST_CHAR; c++) {
            if (!(wanted >> unicode_properties_of((int32_t)c).category & 1))
                continue;
            if (members.n && members.at[members.n - 1].high + 1 == c)
                members.at[members.n - 1].high = c;
            else
                ranges_add(&members, c, c);
        }
        *m = (memo){.number = builder_set(b, &members), .known = true};
    }
    return m->known ? &b->form.sets.at[m->number] : NULL;
}

static uint32_t read_category(scanner *s, range_list *out, bool inverted)
{
    scan_expect(s, "{");
    span name = {s->text.at + s->at, 0};
    for (; !scan_done(s) && scan_peek(s) != '}'; s->at++)
        name.n++;
    scan_expect(s, "}");
    for (size_t i = 0; i < COUNT_OF(category_names); i++)
        if (span_is(name, category_names[i].name))
            name = span_of(category_names[i].category);
    const form_set *set = name.n == 1 || name.n == 2 ? category_set(s->b, name) : NULL;
    if (!set || set->n == 0) {
        scan_fail(s, "\\p supports only general categories, such as L or Nd");
        return WHOLE_CLASS;
    }
    range_list members = {0};
    builder_spend(s->b, 4 * (size_t)set->n);
    vec_append(&members, s->b->form.ranges.at + set->first, set->n);
    add_class(out, &members, inverted);
    return WHOLE_CLASS;
}

static uint32_t read_unicode_escape(scanner *s)
{
    if (scan_take(s, "{")) {
        uint32_t c = scan_hex(s, 1, 6);
        scan_expect(s, "}");
        return c;
    }
    uint32_t c = scan_hex(s, 4, 4);
    size_t after = s->at;
    if (c >> 10 == FIRST_SURROGATE >> 10 && scan_take(s, "\\u") && scan_peek(s) != '{') {
        uint32_t second = scan_hex(s, 4, 4);
        if (second >> 10 == LAST_SURROGATE >> 10)
            return 0x10000 + ((c & 1023) << 10 | (second & 1023));
    }
    s->at = after;
    return c;
}

static bool is_letter(int c)
{
    return (c | 32) >= 'a' && (c | 32) <= 'z';
}

static bool is_digit(int c)
{
    return c >= '0' && c <= '9';
}

/* After the backslash. */
static uint32_t read_escape(scanner *s, range_list *out)
{
    static const char controls[] = "tnvfr";
    int c = (int)scan_char(s);
    if (c == 'd' || c == 'D')
        return add_table(out, digits, c == 'D');
    if (c == 'w' || c == 'W')
        return add_table(out, word_chars, c == 'W');
    if (c == 's' || c == 'S')
        return add_table(out, spaces, c == 'S');
    if (c == 'p' || c == 'P')
        return read_category(s, out, c == 'P');
    if (c == 'x')
        return scan_hex(s, 2, 2);
    if (c == 'u')
        return read_unicode_escape(s);
    if (c == 'c' && is_letter(scan_peek(s)))
        return scan_char(s) % 32;
    if (c == '0' && !is_digit(scan_peek(s)))
        return 0;
    if (is_letter(c) && strchr(controls, c))
        return '\t' + (uint32_t)(strchr(controls, c) - controls);
    if (is_digit(c) || c == 'k')
        scan_fail(s, "backreferences and octal escapes are not supported");
    else if (c == 'b' || c == 'B')
        scan_fail(s, "word boundaries are not supported");
    else if (is_letter(c))
        scan_fail(s, "this escape is not supported");
    return (uint32_t)c;
}

static uint32_t read_class_member(scanner *s, range_list *out)
{
    if (scan_take(s, "\\b"))
        return '\b';
    if (scan_take(s, "\\"))
        return read_escape(s, out);
    size_t start = s->at;
    if (scan_take(s, "[:") && is_letter(scan_peek(s))) {
        while (is_letter(scan_peek(s)))
            s->at++;
        if (scan_take(s, ":]"))
            scan_fail(s, "POSIX classes are not supported");
    }
    s->at = start;
    return scan_char(s);
}

/* After the opening bracket. */
static void read_class(scanner *s, range_list *out)
{
    bool inverted = scan_take(s, "^");
    range_list members = {0};
    while (!scan_done(s) && scan_peek(s) != ']') {
        uint32_t low = read_class_member(s, &members), high = low;
        bool dash = scan_take(s, "-");
        if (dash && scan_peek(s) != ']' && low != WHOLE_CLASS) {
            high = read_class_member(s, &members);
            dash = high == WHOLE_CLASS;
            high = dash ? low : high;
        }
        if (high < low)
            scan_fail(s, "the range is out of order");
        if (dash)
            ranges_add(&members, '-', '-');
        if (low != WHOLE_CLASS)
            ranges_add(&members, low, high);
    }
    scan_expect(s, "]");
    add_class(out, &members, inverted);
}

static grammar_part read_alternatives(scanner *s);

/* After the opening parenthesis. */
static grammar_part read_group(scanner *s)
{
    bool ahead = scan_take(s, "?="), not_ahead = !ahead && scan_take(s, "?!");
    if (scan_take(s, "?<=") || scan_take(s, "?<!")) {
        scan_fail(s, "lookbehind is not supported");
    } else if (scan_take(s, "?<") || scan_take(s, "?P<")) {
        while (is_letter(scan_peek(s)) || is_digit(scan_peek(s)) || scan_peek(s) == '_')
            s->at++;
        scan_expect(s, ">");
    } else if (!scan_take(s, "?:") && scan_peek(s) == '?') {
        scan_fail(s, "flags and this kind of group are not supported");
    }
    grammar_part inside = scan_enter(s) ? read_alternatives(s) : grammar_sequence(s->b, NULL, 0);
    s->depth--;
    scan_expect(s, ")");
    return ahead || not_ahead ? part_new(s->b, ahead ? PART_AHEAD : PART_NOT_AHEAD, inside)
                              : inside;
}

/* Takes a quantifier if one comes next. Braces that make none are ordinary characters. */
static bool read_quantifier(scanner *s, uint32_t *min, uint32_t *max)
{
    size_t start = s->at;
    *min = scan_peek(s) == '+';
    *max = scan_peek(s) == '?' ? 1 : GRAMMAR_UNBOUNDED;
    if (scan_take(s, "*") || scan_take(s, "+") || scan_take(s, "?"))
        return true;
    if (!scan_take(s, "{"))
        return false;
    bool has_min = scan_count(s, min), has_max = false;
    if (scan_take(s, ","))
        has_max = scan_count(s, max);
    else
        *max = *min;
    if (!(has_min || has_max) || !scan_take(s, "}")) {
        s->at = start;
        return false;
    }
    if (!has_min)
        scan_fail(s, "dialects differ on {,n}; write {0,n}");
    if (*min > *max)
        scan_fail(s, "the counts are out of order");
    return true;
}

static grammar_part read_atom(scanner *s)
{
    uint32_t min, max;
    if (read_quantifier(s, &min, &max))
        scan_fail(s, "there is nothing to repeat");
    if (scan_take(s, "("))
        return read_group(s);
    if (scan_take(s, "^") || scan_take(s, "\\A"))
        return part_new(s->b, PART_AT_START, 0);
    if (scan_take(s, "$") || scan_take(s, "\\Z") || scan_take(s, "\\z"))
        return part_new(s->b, PART_AT_END, 0);
    range_list members = {0};
    uint32_t c = WHOLE_CLASS;
    if (scan_take(s, "["))
        read_class(s, &members);
    else if (scan_take(s, "."))
        add_table(&members, line_ends, true);
    else
        c = scan_take(s, "\\") ? read_escape(s, &members) : scan_char(s);
    return c == WHOLE_CLASS ? part_new(s->b, PART_SET, builder_set(s->b, &members))
                            : part_char(s->b, c);
}

static grammar_part read_sequence(scanner *s)
{
    word_list parts = {0};
    while (!scan_done(s) && scan_peek(s) != '|' && scan_peek(s) != ')') {
        grammar_part atom = read_atom(s);
        uint32_t min, max;
        if (read_quantifier(s, &min, &max)) {
            atom = grammar_repeat(s->b, atom, min, max);
            scan_take(s, "?"); /* laziness changes which match is found, not whether one is */
        }
        list_push(s->b, &parts, atom);
    }
    return grammar_sequence(s->b, parts.at, parts.n);
}

static grammar_part read_alternatives(scanner *s)
{
    word_list parts = {0};
    do
        list_push(s->b, &parts, read_sequence(s));
    while (scan_take(s, "|"));
    return grammar_choice(s->b, parts.at, parts.n);
}

grammar_part regex_parse(grammar_builder *b, span pattern)
{
    scanner s = scanner_for(b, pattern);
    grammar_part expression = read_alternatives(&s);
    if (!scan_done(&s))
        scan_fail(&s, "')' closes no group");
    return expression;
}
