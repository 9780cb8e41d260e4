/* Reading and spelling one character of UTF-8. Only utf8proc's codec is used: its tables would
 * make a job depend on its version of Unicode. */
#pragma once

#include <stdint.h>
#include <utf8proc.h>

#include "base/buf.h"

/* The length of the character that `text` begins with, which goes in *c; or 0 if it begins with
 * none that is whole and well formed. */
static inline size_t character_read(span text, int32_t *c)
{
    utf8proc_ssize_t n = utf8proc_iterate((const uint8_t *)text.at, (utf8proc_ssize_t)text.n, c);
    return n > 0 ? (size_t)n : 0;
}

/* The character at *at, which moves past it. A byte that begins none is U+FFFD. */
static inline int32_t character_next(span text, size_t *at)
{
    uint8_t byte = (uint8_t)text.at[*at];
    if (byte < 0x80) {
        ++*at;
        return byte;
    }
    int32_t c;
    size_t n = character_read(span_between(text, *at, text.n), &c);
    *at += n ? n : 1;
    return n ? c : 0xfffd;
}

/* The character before *at, which moves to its start. */
static inline int32_t character_previous(span text, size_t *at)
{
    do
        --*at;
    while (*at > 0 && (text.at[*at] & 0xc0) == 0x80);
    return character_next(text, &(size_t){*at});
}

/* Spells `c` in `bytes`, which the result points to. It takes at most four. */
static inline span character_spell(int32_t c, char *bytes)
{
    return (span){bytes, (size_t)utf8proc_encode_char(c, (uint8_t *)bytes)};
}

static inline void character_add(buf *out, int32_t c)
{
    char bytes[4];
    buf_add_span(out, character_spell(c, bytes));
}
