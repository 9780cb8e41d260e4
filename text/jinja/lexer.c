#include "text/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "text/jinja/unicode.h"

typedef struct {
    jinja_state *s;
    const char *start, *at, *end; /* *end is NUL, so looking ahead is safe */
    const jinja_token *tokens;
    size_t n_tokens;
    jinja_room *room;
} lexer;

static span rest_of(const lexer *x)
{
    return (span){x->at, (size_t)(x->end - x->at)};
}

static void move_to(lexer *x, const char *place)
{
    for (; x->at < place; x->at++)
        x->s->line += *x->at == '\n';
}

static bool skip(lexer *x, const char *text)
{
    bool found = span_starts_with(rest_of(x), span_of(text));
    if (found)
        move_to(x, x->at + strlen(text));
    return found;
}

static const char *after_spaces(const lexer *x, const char *at)
{
    return jinja_strip(x->s, (span){at, (size_t)(x->end - at)}, SIDE_LEFT, NULL).at;
}

static void emit(lexer *x, jinja_token_kind kind, span text, value literal)
{
    jinja_token token = {kind, x->s->line, text, literal};
    x->tokens =
        jinja_append(x->s, &x->room, x->tokens, x->n_tokens++ * sizeof token, &token, sizeof token);
}

static void emit_until(lexer *x, jinja_token_kind kind, const char *end, value literal)
{
    emit(x, kind, (span){x->at, (size_t)(end - x->at)}, literal);
    move_to(x, end);
}

/* Emits the text before the tag that opens at `tag`, less what that tag strips, and moves past
 * the tag's opening. */
static void emit_text_before(lexer *x, const char *tag)
{
    span text = {x->at, (size_t)(tag - x->at)};
    if (tag[2] == '-') {
        text = jinja_strip(x->s, text, SIDE_RIGHT, NULL);
    } else if (tag[2] != '+' && tag[1] != '{') {
        const char *newline = memrchr(text.at, '\n', text.n);
        const char *line = newline ? newline + 1 : text.at;
        if ((line == x->start || line[-1] == '\n') && after_spaces(x, line) == tag)
            text.n = (size_t)(line - text.at);
    }
    if (text.n)
        emit(x, TOKEN_TEXT, text, jv_string(text));
    move_to(x, tag + 2 + (tag[2] == '-' || tag[2] == '+'));
}

/* If `closing` comes next, perhaps after a sign, moves past it and the white space it strips. */
static bool skip_closing(lexer *x, const char *closing, bool trims_newline)
{
    char sign = *x->at == '-' || (*x->at == '+' && trims_newline) ? *x->at : 0;
    if (strncmp(x->at + (sign != 0), closing, 2) != 0)
        return false;
    move_to(x, x->at + (sign != 0) + 2);
    if (sign == '-')
        move_to(x, after_spaces(x, x->at));
    else if (!sign && trims_newline)
        skip(x, "\n");
    return true;
}

static int digit_value(char c)
{
    unsigned char u = (unsigned char)c;
    return isdigit(u) ? u - '0' : isxdigit(u) ? tolower(u) - 'a' + 10 : 16;
}

/* Reads from `least` to `most` digits, as the number of a character. */
static int32_t read_code_point(lexer *x, const char **at, int base, int least, int most)
{
    int64_t c = 0;
    int n = 0;
    for (; n < most && digit_value(**at) < base; n++)
        c = c * base + digit_value(*(*at)++);
    if (n < least || c > 0x10ffff)
        jinja_fail(x->s, "a string has a malformed escape");
    if (c >= 0xd800 && c <= 0xdfff)
        jinja_refuse(x->s, "a surrogate in a string");
    return (int32_t)c;
}

/* `at` follows a backslash. Returns the end of the escape. */
static const char *add_escape(lexer *x, value *string, const char *at)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *simple = memchr(letters, *at, sizeof letters - 1);
    int hex_digits = *at == 'x' ? 2 : *at == 'u' ? 4 : *at == 'U' ? 8 : 0;
    if (*at == 'N' || (unsigned char)*at >= 0x80)
        jinja_refuse(x->s, "a backslash before N or a character outside ASCII");
    if (simple || hex_digits || *at == '\n')
        at++;
    else
        jinja_add_char(x->s, string,
                       digit_value(*at) < 8 ? read_code_point(x, &at, 8, 1, 3) : '\\');
    if (simple)
        jinja_add_char(x->s, string, meanings[simple - letters]);
    if (hex_digits)
        jinja_add_char(x->s, string, read_code_point(x, &at, 16, hex_digits, hex_digits));
    return at;
}

static void lex_string(lexer *x)
{
    value string = jv_literal("");
    const char *at = x->at + 1;
    while (at < x->end && *at != *x->at) {
        if (*at == '\\')
            at = add_escape(x, &string, at + 1);
        else
            jv_add_span(x->s, &string, (span){at++, 1});
    }
    if (at == x->end)
        jinja_fail(x->s, "a string is never closed");
    emit_until(x, TOKEN_LITERAL, at + 1, string);
}

/* Copies digits to s->scratch, without the underscores between them, and returns their end. */
static const char *copy_digits(lexer *x, const char *at, int base)
{
    for (; digit_value(at[*at == '_']) < base; at++) {
        at += *at == '_';
        buf_add_char(&x->s->scratch, *at);
    }
    return at;
}

/* Copies a fraction and an exponent, where there are any, and returns their end. */
static const char *copy_float_part(lexer *x, const char *at)
{
    if (*at == '.' && digit_value(at[1]) < 10) {
        buf_add_char(&x->s->scratch, '.');
        at = copy_digits(x, at + 1, 10);
    }
    if (*at != 'e' && *at != 'E')
        return at;
    size_t mark = at[1] == '+' || at[1] == '-' ? 2 : 1;
    if (digit_value(at[mark]) >= 10)
        return at;
    buf_add(&x->s->scratch, at, mark);
    return copy_digits(x, at + mark, 10);
}

static void lex_number(lexer *x)
{
    buf *digits = &x->s->scratch;
    int prefix = *x->at == '0' ? tolower((unsigned char)x->at[1]) : 0;
    int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
    buf_truncate(digits, 0);
    const char *whole_end = copy_digits(x, x->at + (base == 10 ? 0 : 2), base);
    /* In pairs.0.1, the 0 is an index and no float. */
    const char *end = base == 10 && x->at[-1] != '.' ? copy_float_part(x, whole_end) : whole_end;
    if (end != whole_end) {
        emit_until(x, TOKEN_LITERAL, end, jv_float(strtod(digits->at, NULL)));
        return;
    }
    errno = 0;
    int64_t whole = strtoll(buf_span(digits).at, NULL, base);
    if (errno == ERANGE)
        jv_refuse_big_integer(x->s);
    if (!digits->n || (base == 10 && *x->at == '0' && whole))
        jinja_fail(x->s, "a malformed number");
    emit_until(x, TOKEN_LITERAL, end, jv_int(whole));
}

static size_t name_length(span text)
{
    size_t n = 0;
    for (size_t next = 0; n < text.n; n = next) {
        int32_t c = character_next(text, &next);
        if (c != '_' && !jinja_is_alphanumeric(c))
            break;
    }
    return n;
}

/* Returns by how much the token changes the number of open brackets. */
static int lex_token(lexer *x)
{
    char c = *x->at;
    size_t name = name_length(rest_of(x));
    if (c == '\'' || c == '"') {
        lex_string(x);
    } else if (digit_value(c) < 10) {
        lex_number(x);
    } else if (name) {
        emit_until(x, TOKEN_NAME, x->at + name, jv_string((span){x->at, name}));
    } else if (c && strchr("+-*/%~[](){}=!<>.:|,", c)) {
        bool is_double =
            (strchr("*/", c) && x->at[1] == c) || (strchr("=!<>", c) && x->at[1] == '=');
        emit_until(x, TOKEN_SYMBOL, x->at + 1 + is_double, jv_none());
        return strchr("([{", c) ? 1 : strchr(")]}", c) ? -1 : 0;
    } else {
        jinja_fail(x->s, "unexpected character '%.*s'", (int)jinja_offset(x->s, rest_of(x), 1),
                   x->at);
    }
    return 0;
}

static void lex_tag(lexer *x, bool is_block)
{
    const char *opening = is_block ? "{%" : "{{", *closing = is_block ? "%}" : "}}";
    int line = x->s->line;
    emit(x, TOKEN_SYMBOL, span_of(opening), jv_none());
    for (int brackets = 0;; brackets += lex_token(x)) {
        move_to(x, after_spaces(x, x->at));
        if (x->at == x->end) {
            x->s->line = line;
            jinja_fail(x->s, "'%s' is never closed", opening);
        }
        int last_line = x->s->line;
        if (brackets <= 0 && skip_closing(x, closing, is_block)) {
            int next_line = x->s->line;
            x->s->line = last_line;
            emit(x, TOKEN_SYMBOL, span_of(closing), jv_none());
            x->s->line = next_line;
            return;
        }
    }
}

static void skip_comment(lexer *x)
{
    const char *end = jinja_find(x->s, rest_of(x), span_of("#}"));
    if (!end)
        jinja_fail(x->s, "a comment is never closed");
    move_to(x, end - (end > x->at && (end[-1] == '-' || end[-1] == '+')));
    skip_closing(x, "#}", true);
}

/* If the tag whose inside starts at `at` holds only `name`, returns where it closes. */
static const char *lone_name(const lexer *x, const char *at, const char *name)
{
    at = after_spaces(x, at);
    if (strncmp(at, name, strlen(name)) != 0)
        return NULL;
    at = after_spaces(x, at + strlen(name));
    return strncmp(at + (*at == '-' || *at == '+'), "%}", 2) == 0 ? at : NULL;
}

static bool lex_raw(lexer *x)
{
    const char *closing = lone_name(x, x->at, "raw");
    if (!closing || *closing == '+')
        return false;
    move_to(x, closing);
    skip_closing(x, "%}", false);
    for (const char *tag = x->at; (tag = memchr(tag, '{', (size_t)(x->end - tag))); tag++) {
        if (tag[1] != '%' ||
            !(closing = lone_name(x, tag + 2 + (tag[2] == '-' || tag[2] == '+'), "endraw")))
            continue;
        emit_text_before(x, tag);
        move_to(x, closing);
        return skip_closing(x, "%}", true);
    }
    jinja_fail(x->s, "'raw' is never closed");
}

/* A copy with \n for each line ending, without the last one, and with a NUL after it. */
static span normalise(jinja_state *s, span source)
{
    char *text = jinja_new(s, source.n + 1, 1);
    size_t n = 0;
    for (size_t i = 0; i < source.n; i++) {
        if (source.at[i] != '\n' || i == 0 || source.at[i - 1] != '\r')
            text[n++] = source.at[i] == '\r' ? '\n' : source.at[i];
    }
    if (n && text[n - 1] == '\n')
        text[--n] = '\0';
    return (span){text, n};
}

const jinja_token *jinja_lex(jinja_state *s, span source)
{
    if (source.n > JINJA_MAX_SOURCE)
        jinja_fail(s, "it is longer than the limit of %d bytes", JINJA_MAX_SOURCE);
    size_t valid = utf8_valid_prefix(source.at, source.n);
    if (valid < source.n)
        jinja_fail(s, "byte %zu is not UTF-8", valid);
    source = normalise(s, source);
    lexer x = {.s = s, .start = source.at, .at = source.at, .end = source.at + source.n};
    s->line = 1;
    for (const char *tag = x.at; (tag = memchr(tag, '{', (size_t)(x.end - tag)));) {
        char kind = tag[1];
        if (kind != '{' && kind != '%' && kind != '#') {
            tag++;
            continue;
        }
        emit_text_before(&x, tag);
        if (kind == '#')
            skip_comment(&x);
        else if (kind == '{' || !lex_raw(&x))
            lex_tag(&x, kind == '%');
        tag = x.at;
    }
    if (x.at < x.end)
        emit_until(&x, TOKEN_TEXT, x.end, jv_string(rest_of(&x)));
    emit(&x, TOKEN_END, span_of("the end of the template"), jv_none());
    return x.tokens;
}
