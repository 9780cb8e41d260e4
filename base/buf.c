#include "base/buf.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/mem.h"

span span_of(const char *text)
{
    return (span){text, strlen(text)};
}

bool span_equal(span a, span b)
{
    return a.n == b.n && span_starts_with(a, b);
}

int span_compare(span a, span b)
{
    int order = a.n && b.n ? memcmp(a.at, b.at, MIN(a.n, b.n)) : 0;
    return order ? order : (a.n > b.n) - (a.n < b.n);
}

bool span_is(span a, const char *text)
{
    return span_equal(a, span_of(text));
}

bool span_starts_with(span a, span prefix)
{
    return prefix.n == 0 || (a.n >= prefix.n && memcmp(a.at, prefix.at, prefix.n) == 0);
}

span span_take(span *text, const char *chars)
{
    span taken = {text->at, 0};
    while (text->n && *text->at && strchr(chars, *text->at))
        text->at++, text->n--, taken.n++;
    return taken;
}

span span_trim(span text, const char *chars)
{
    span_take(&text, chars);
    while (text.n && text.at[text.n - 1] && strchr(chars, text.at[text.n - 1]))
        text.n--;
    return text;
}

char *buf_extend(buf *b, size_t n)
{
    vec_reserve(b, b->n + n + 1);
    b->n += n;
    b->at[b->n] = '\0';
    return b->at + b->n - n;
}

void buf_add(buf *b, const void *bytes, size_t n)
{
    char *room = buf_extend(b, n);
    if (n)
        memcpy(room, bytes, n);
}

void buf_add_char(buf *b, char c)
{
    *buf_extend(b, 1) = c;
}

void buf_add_text(buf *b, const char *text)
{
    buf_add(b, text, strlen(text));
}

void buf_add_span(buf *b, span s)
{
    buf_add(b, s.at, s.n);
}

void buf_printf(buf *b, const char *format, ...)
{
    char small[128];
    va_list args, again;
    va_start(args, format);
    va_copy(again, args);
    size_t n = (size_t)vsnprintf(small, sizeof small, format, args);
    if (n < sizeof small)
        buf_add(b, small, n);
    else
        vsnprintf(buf_extend(b, n), n + 1, format, again);
    va_end(again);
    va_end(args);
}

void buf_truncate(buf *b, size_t n)
{
    assert(n <= b->n);
    b->n = n;
    if (b->at)
        b->at[n] = '\0';
}

span buf_span(const buf *b)
{
    return (span){b->at ? b->at : "", b->n};
}

char *buf_release(buf *b)
{
    char *text = b->at ? b->at : str_copy("");
    *b = (buf){0};
    return text;
}

void buf_free(buf *b)
{
    vec_free(b);
}
