/* Walking text that is already known to be UTF-8. */
#pragma once

#include <stdint.h>
#include <utf8proc.h>

#include "base/buf.h"

/* Empty if `end` comes before `start`. */
static inline span span_between(span text, size_t start, size_t end)
{
    return (span){text.at + start, end > start ? end - start : 0};
}

/* The character at *at, which moves past it. */
static inline int32_t character_next(span text, size_t *at)
{
    const uint8_t *bytes = (const uint8_t *)text.at + *at;
    int32_t c = *bytes;
    utf8proc_ssize_t n =
        c < 0x80 ? 1 : utf8proc_iterate(bytes, (utf8proc_ssize_t)(text.n - *at), &c);
    *at += n > 0 ? (size_t)n : 1;
    return c;
}

/* The character before *at, which moves to its start. */
static inline int32_t character_previous(span text, size_t *at)
{
    do
        --*at;
    while (*at > 0 && (text.at[*at] & 0xc0) == 0x80);
    return character_next(text, &(size_t){*at});
}

static inline void character_add(buf *out, int32_t c)
{
    uint8_t bytes[4];
    buf_add(out, bytes, (size_t)utf8proc_encode_char(c, bytes));
}
