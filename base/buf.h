/* Byte strings: `span` borrows, `buf` owns and grows. Both may hold NUL bytes. */
#pragma once

#include <stdbool.h>
#include <string.h>

typedef struct {
    const char *at;
    size_t n;
} span;

/* All zeros is empty. Once anything has been added, at[n] is NUL. */
typedef struct {
    char *at;
    size_t n, capacity;
} buf;

span span_of(const char *text);
bool span_equal(span a, span b);
int span_compare(span a, span b); /* as strcmp orders them */
bool span_is(span a, const char *text);
bool span_starts_with(span a, span prefix);

/* Empty if `end` comes before `start`. */
static inline span span_between(span text, size_t start, size_t end)
{
    return (span){text.at + start, end > start ? end - start : 0};
}

/* Unlike strchr, false for NUL. */
static inline bool char_in(char c, const char *set)
{
    return c && strchr(set, c);
}
/* Takes the longest start of *text that is made of `chars`. */
span span_take(span *text, const char *chars);
/* Without `chars` at either end. */
span span_trim(span text, const char *chars);

void buf_add(buf *b, const void *bytes, size_t n);
void buf_add_char(buf *b, char c);
void buf_add_text(buf *b, const char *text);
void buf_add_span(buf *b, span s);
void buf_printf(buf *b, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Lengthens `b` by n bytes, and returns them for the caller to fill. */
char *buf_extend(buf *b, size_t n);
/* Keeps the first n bytes. */
void buf_truncate(buf *b, size_t n);
/* The contents. `at` is never NULL, and ends in NUL. */
span buf_span(const buf *b);
/* Hands the contents over as a C string, which the caller frees. `b` becomes empty. */
char *buf_release(buf *b);
void buf_free(buf *b);
