/* Where a JSON value ends, found from its bytes alone, so that it works on text that does not
 * parse. For json_lines.c and batch_line.c. */
#pragma once

#include <stdio.h>

#include "base/buf.h"

static inline bool is_space(int c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

static inline bool ends_line(int c)
{
    return c == '\r' || c == '\n' || c == EOF;
}

typedef struct {
    int depth;
    bool quoted, escaped;
} nesting;

/* Feeds one byte. True if it lies outside the value, and separates it from what follows. */
static inline bool ends_value(nesting *n, int c)
{
    if (n->quoted) {
        /* No string spans lines, so an unclosed one spoils only its own. */
        n->quoted = !ends_line(c) && (n->escaped || c != '"');
        n->escaped = n->quoted && !n->escaped && c == '\\';
        return false;
    }
    if (n->depth == 0 && (c == ',' || c == ':' || c == ']' || c == '}'))
        return true;
    n->quoted = c == '"';
    n->depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    return false;
}

static inline span trimmed(span s)
{
    while (s.n && is_space(s.at[0]))
        s = (span){s.at + 1, s.n - 1};
    while (s.n && is_space(s.at[s.n - 1]))
        s.n--;
    return s;
}
