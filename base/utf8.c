#include "base/utf8.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* How many of the n > 0 bytes at `s` could begin one character; *wanted is its full length. */
static size_t character_prefix(const uint8_t *s, size_t n, size_t *wanted)
{
    *wanted = s[0] < 0x80 ? 1 : s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : 4;
    if (s[0] >= 0x80 && (s[0] < 0xc2 || s[0] > 0xf4))
        return 0;
    uint8_t low = s[0] == 0xe0 ? 0xa0 : s[0] == 0xf0 ? 0x90 : 0x80;
    uint8_t high = s[0] == 0xed ? 0x9f : s[0] == 0xf4 ? 0x8f : 0xbf;
    size_t got = 1;
    for (; got < *wanted && got < n && low <= s[got] && s[got] <= high; got++) {
        low = 0x80;
        high = 0xbf;
    }
    return got;
}

size_t utf8_valid_prefix(const char *text, size_t n)
{
    size_t at = 0, wanted = 0;
    for (; at < n; at += wanted) {
        uint64_t word = UINT64_MAX;
        if (n - at >= sizeof word)
            memcpy(&word, text + at, sizeof word);
        if (!(word & 0x8080808080808080))
            wanted = sizeof word;
        else if (character_prefix((const uint8_t *)text + at, n - at, &wanted) != wanted)
            break;
    }
    return at;
}

status utf8_check(const char *what, span text, diag *err)
{
    size_t at = text.n ? strnlen(text.at, utf8_valid_prefix(text.at, text.n)) : 0, line = 1;
    if (at == text.n)
        return OK;
    for (size_t i = 0; i < at; i++)
        line += text.at[i] == '\n';
    char place[48] = "";
    if (memchr(text.at, '\n', text.n))
        snprintf(place, sizeof place, ", in its line %zu", line);
    return diag_set(err, ERR_BAD_INPUT,
                    "%s is not UTF-8 (byte 0x%02x at offset %zu%s); convert it to UTF-8", what,
                    (uint8_t)text.at[at], at, place);
}

size_t utf8_add_lossy(buf *out, span bytes, bool final)
{
    size_t at = 0;
    while (at < bytes.n) {
        size_t valid = utf8_valid_prefix(bytes.at + at, bytes.n - at), wanted;
        buf_add(out, bytes.at + at, valid);
        at += valid;
        if (at == bytes.n)
            break;
        size_t got = character_prefix((const uint8_t *)bytes.at + at, bytes.n - at, &wanted);
        if (!final && at + got == bytes.n)
            break;
        buf_add_text(out, "\xef\xbf\xbd");
        at += got ? got : 1;
    }
    return at;
}

size_t utf8_length(span text)
{
    size_t count = 0;
    for (size_t i = 0; i < text.n; i++)
        count += (text.at[i] & 0xc0) != 0x80;
    return count;
}
