#include "text/grammar/scanner.h"

#include <stdio.h>

#include "base/unicode/characters.h"
#include "base/utf8.h"

scanner scanner_for(grammar_builder *b, span text)
{
    if (text.n > GRAMMAR_MAX_TEXT)
        builder_fail(b, "the text is longer than the limit of %d bytes", GRAMMAR_MAX_TEXT);
    else if (utf8_valid_prefix(text.at, text.n) < text.n)
        builder_fail(b, "the text is not UTF-8");
    builder_spend(b, text.n);
    return (scanner){.b = b, .text = text};
}

static span rest_of(const scanner *s)
{
    return (span){s->text.at + s->at, s->text.n - s->at};
}

bool scan_done(const scanner *s)
{
    return s->at == s->text.n || builder_failed(s->b);
}

int scan_peek(const scanner *s)
{
    return scan_done(s) ? -1 : (uint8_t)s->text.at[s->at];
}

bool scan_take(scanner *s, const char *word)
{
    if (scan_done(s) || !span_starts_with(rest_of(s), span_of(word)))
        return false;
    s->at += strlen(word);
    return true;
}

void scan_expect(scanner *s, const char *word)
{
    if (scan_take(s, word))
        return;
    char problem[32];
    snprintf(problem, sizeof problem, "'%s' is missing", word);
    scan_fail(s, problem);
}

uint32_t scan_char(scanner *s)
{
    if (scan_done(s)) {
        scan_fail(s, "the text ends too early");
        return 0;
    }
    return (uint32_t)character_next(s->text, &s->at);
}

uint32_t scan_hex(scanner *s, int fewest, int most)
{
    static const char digits[] = "0123456789abcdef0123456789ABCDEF";
    uint32_t value = 0;
    int n = 0;
    for (const char *d; n < most && scan_peek(s) > 0 && (d = strchr(digits, scan_peek(s))); n++) {
        value = value * 16 + (uint32_t)(d - digits) % 16;
        s->at++;
    }
    if (n >= fewest && value <= LAST_CHAR)
        return value;
    scan_fail(s, "the escape is not the hexadecimal number of a character");
    return 0;
}

bool scan_count(scanner *s, uint32_t *out)
{
    size_t start = s->at;
    uint64_t value = 0;
    for (; scan_peek(s) >= '0' && scan_peek(s) <= '9'; s->at++)
        value = MIN(value * 10 + (uint64_t)(scan_peek(s) - '0'), (uint64_t)FORM_MAX_LIMIT);
    if (s->at > start)
        *out = (uint32_t)value;
    return s->at > start;
}

bool scan_enter(scanner *s)
{
    if (++s->depth > GRAMMAR_MAX_NESTING)
        builder_fail(s->b, "groups nest deeper than the limit of %d", GRAMMAR_MAX_NESTING);
    return !builder_failed(s->b);
}

void scan_fail(scanner *s, const char *problem)
{
    if (builder_failed(s->b))
        return;
    size_t line = 1, line_start = 0;
    for (size_t i = 0; i < s->at; i++) {
        if (s->text.at[i] == '\n') {
            line++;
            line_start = i + 1;
        }
    }
    size_t column = utf8_length((span){s->text.at + line_start, s->at - line_start}) + 1;
    builder_fail(s->b, "%s (line %zu, column %zu)", problem, line, column);
}
