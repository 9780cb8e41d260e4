#include "text/jinja/unicode.h"

#include "base/unicode/case.h"
#include "base/unicode/properties.h"
#include "base/utf8.h"

enum {
    LINE_SEPARATOR = 0x2028,
    PARAGRAPH_SEPARATOR = 0x2029,
    NEXT_LINE = 0x85,
};

void jinja_add_char(jinja_state *s, value *string, int32_t c)
{
    char bytes[4];
    jv_add_span(s, string, character_spell(c, bytes));
}

size_t jinja_length(jinja_state *s, span text)
{
    jinja_spend_bytes(s, text.n);
    return utf8_length(text);
}

size_t jinja_offset(jinja_state *s, span text, int64_t index)
{
    size_t origin = index < 0 ? text.n : 0, at = origin;
    for (; index > 0 && at < text.n; index--)
        character_next(text, &at);
    for (; index < 0 && at > 0; index++)
        character_previous(text, &at);
    jinja_spend_bytes(s, origin ? origin - at : at);
    return at;
}

bool jinja_is_space(int32_t c)
{
    return (c >= 0x1c && c <= ' ') || unicode_is_white_space(c);
}

bool jinja_is_letter(int32_t c)
{
    return unicode_is_among(c, CATEGORY_LU, CATEGORY_LO);
}

bool jinja_is_digit(int32_t c)
{
    return unicode_properties_of(c).category == CATEGORY_ND;
}

bool jinja_is_alphanumeric(int32_t c)
{
    return jinja_is_letter(c) || unicode_is_among(c, CATEGORY_ND, CATEGORY_NO);
}

/* Python also escapes what its Unicode version has not assigned. Printing those keeps the text of
 * an emoji that is newer than the tables. */
bool jinja_is_printable(int32_t c)
{
    bool noncharacter = (c & 0xfffe) == 0xfffe || (c >= 0xfdd0 && c <= 0xfdef);
    return c == ' ' || !(noncharacter || unicode_is_among(c, CATEGORY_ZS, CATEGORY_CO));
}

const char *jinja_find(jinja_state *s, span text, span part)
{
    if (part.n > text.n)
        return NULL;
    const char *found = part.n ? memmem(text.at, text.n, part.at, part.n) : text.at;
    jinja_spend_bytes(s, found ? (size_t)(found - text.at) + part.n : text.n);
    return found;
}

const char *jinja_find_last(jinja_state *s, span text, span part)
{
    for (size_t end = text.n + 1; end-- > part.n;) {
        const char *start = text.at + end - part.n;
        if (part.n && *start != *part.at) {
            jinja_spend(s, end % JINJA_BYTES_PER_STEP == 0);
            continue;
        }
        jinja_spend_bytes(s, part.n);
        if (span_equal((span){start, part.n}, part))
            return start;
    }
    return NULL;
}

/* Whether the character in text[start, end) is one to strip. */
static bool is_stripped(jinja_state *s, span text, size_t start, size_t end, const span *set)
{
    jinja_spend(s, 1);
    if (set)
        return jinja_find(s, *set, span_between(text, start, end)) != NULL;
    return jinja_is_space(character_next(text, &start));
}

span jinja_strip(jinja_state *s, span text, text_side side, const span *set)
{
    size_t start = 0, end = text.n;
    for (size_t next = start; (side & SIDE_LEFT) && start < end; start = next) {
        character_next(text, &next);
        if (!is_stripped(s, text, start, next, set))
            break;
    }
    for (size_t previous = end; (side & SIDE_RIGHT) && start < end; end = previous) {
        character_previous(text, &previous);
        if (!is_stripped(s, text, previous, end, set))
            break;
    }
    return span_between(text, start, end);
}

static bool ends_line(int32_t c)
{
    return (c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1e) || c == NEXT_LINE ||
           c == LINE_SEPARATOR || c == PARAGRAPH_SEPARATOR;
}

value jinja_lines(jinja_state *s, span text, bool keep_ends)
{
    value lines = jv_empty(s, V_LIST);
    size_t start = 0;
    jinja_spend_bytes(s, text.n);
    for (size_t at = 0; at < text.n;) {
        size_t end = at;
        int32_t c = character_next(text, &at);
        if (!ends_line(c))
            continue;
        if (c == '\r' && at < text.n && text.at[at] == '\n')
            at++;
        jv_push(s, lines, jv_string(span_between(text, start, keep_ends ? at : end)));
        start = at;
    }
    if (start < text.n)
        jv_push(s, lines, jv_string(span_between(text, start, text.n)));
    return lines;
}

static void add_recased(jinja_state *s, value *out, recased made)
{
    for (size_t i = 0; i < made.n; i++)
        jinja_add_char(s, out, made.at[i]);
}

static bool wants_capital(text_case to, int32_t previous)
{
    bool first = previous < 0;
    switch (to) {
    case CASE_CAPITALIZE:
        return first;
    case CASE_TITLE:
        return first || !unicode_is_cased(previous);
    case CASE_TITLE_WORDS:
        return first || jinja_is_space(previous) ||
               (previous > 0 && previous < 0x80 && strchr("-({[<", previous));
    default:
        return to == CASE_UPPER;
    }
}

value jinja_recase(jinja_state *s, span text, text_case to)
{
    value out = jv_literal("");
    int32_t previous = -1;
    for (size_t at = 0; at < text.n;) {
        size_t start = at, written = out.text.n;
        int32_t c = character_next(text, &at);
        if (wants_capital(to, previous)) {
            bool title = to == CASE_CAPITALIZE || to == CASE_TITLE;
            add_recased(s, &out, unicode_recase(c, title ? UNICODE_TO_TITLE : UNICODE_TO_UPPER));
        } else {
            add_recased(s, &out, unicode_lower_at(text, start));
        }
        jv_revoice(s, out, written, jinja_least_voice(s, span_between(text, start, at)));
        previous = c;
    }
    return out;
}

bool jinja_has_case(jinja_state *s, span text, text_case wanted)
{
    unicode_flag flag = wanted == CASE_LOWER ? UNICODE_LOWERCASE : UNICODE_UPPERCASE;
    bool any = false;
    jinja_spend(s, text.n);
    for (size_t at = 0; at < text.n;) {
        int32_t c = character_next(text, &at);
        if (unicode_is_cased(c) && !unicode_has(c, flag))
            return false;
        any |= unicode_is_cased(c);
    }
    return any;
}
