#include "request/terse_parser.h"

#include "base/json_write.h"

static void add_escaped(buf *json, char c)
{
    if ((uint8_t)c >= ' ' && c != '"' && c != '\\') {
        buf_add_char(json, c);
        return;
    }
    buf quoted = {0};
    json_quote(&quoted, (span){&c, 1});
    buf_add(json, quoted.at + 1, quoted.n - 2);
    buf_free(&quoted);
}

/* Returns whether that ends the object. */
static bool add_outside_strings(terse_parser *p, char c, buf *json)
{
    bool closes = (c == '}' || c == ']') && p->open.n;
    buf_add_char(json, c);
    if (c == ',' || c == ':')
        buf_add_char(json, ' ');
    if (c == '{' || c == '[')
        buf_add_char(&p->open, c);
    if (closes)
        buf_truncate(&p->open, p->open.n - 1);
    bool in_object = p->open.n && p->open.at[p->open.n - 1] == '{';
    p->state = in_object && (c == '{' || c == ',') ? BEFORE_KEY : AMONG_VALUES;
    return closes && !p->open.n;
}

bool terse_parser_read(terse_parser *p, span answer, size_t *at, buf *json)
{
    span quote = span_of(p->quote);
    while (*at < answer.n) {
        if (span_starts_with((span){answer.at + *at, answer.n - *at}, quote)) {
            *at += quote.n;
            buf_add_char(json, '"');
            p->state = p->state == IN_TERSE_STRING ? AMONG_VALUES : IN_TERSE_STRING;
            continue;
        }
        char c = answer.at[(*at)++];
        if (p->state == BEFORE_KEY && c != '}') {
            buf_add_char(json, '"');
            p->state = IN_BARE_KEY;
        }
        if (p->state == IN_BARE_KEY && c == ':') {
            buf_add_char(json, '"');
            p->state = AMONG_VALUES;
        }
        if (p->state == IN_BARE_KEY || p->state == IN_TERSE_STRING)
            add_escaped(json, c);
        else if (add_outside_strings(p, c, json))
            return true;
    }
    return false;
}
