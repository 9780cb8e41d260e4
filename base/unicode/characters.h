/* Walking text that is already known to be UTF-8. */
#pragma once

#include <stdint.h>

#include "base/buf.h"

/* Empty if `end` comes before `start`. */
static inline span span_between(span text, size_t start, size_t end)
{
    return (span){text.at + start, end > start ? end - start : 0};
}

/* The character at *at, which moves past it. Whatever the bytes, it reads none past the end, and
 * gives a number from 0 to 0x10FFFF. */
static inline int32_t character_next(span text, size_t *at)
{
    int32_t c = (uint8_t)text.at[(*at)++];
    if (c < 0xc0)
        return c;
    int more = 1 + (c >= 0xe0) + (c >= 0xf0);
    for (c &= 0x3f >> more; more && *at < text.n; more--)
        c = c << 6 | (text.at[(*at)++] & 0x3f);
    return c <= 0x10ffff ? c : 0xfffd;
}

/* The character before *at, which moves to its start. */
static inline int32_t character_previous(span text, size_t *at)
{
    do
        --*at;
    while (*at > 0 && (text.at[*at] & 0xc0) == 0x80);
    return character_next(text, &(size_t){*at});
}

/* Spells `c` in `bytes`, which the result points to. */
static inline span character_spell(int32_t c, char bytes[4])
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    size_t more = (size_t)(c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
    for (size_t i = more; i > 0; i--, c >>= 6)
        bytes[i] = (char)(0x80 | (c & 0x3f));
    bytes[0] = (char)(leads[more] | c);
    return (span){bytes, more + 1};
}

static inline void character_add(buf *out, int32_t c)
{
    char bytes[4];
    buf_add_span(out, character_spell(c, bytes));
}
