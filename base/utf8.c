#include "base/utf8.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/unicode/characters.h"

size_t utf8_valid_prefix(const char *text, size_t n)
{
    size_t at = 0;
    for (size_t step = 1; step && at < n; at += step) {
        uint64_t word = UINT64_MAX; /* ASCII goes by eight bytes at a time */
        if (n - at >= sizeof word)
            memcpy(&word, text + at, sizeof word);
        if (!(word & 0x8080808080808080))
            step = sizeof word;
        else
            step = (uint8_t)text[at] < 0x80
                       ? 1
                       : character_read((span){text + at, n - at}, &(int32_t){0});
    }
    return at;
}

bool utf8_is_unfinished(span bytes)
{
    /* The least or the greatest continuation bytes complete any beginning that is well formed. */
    static const uint8_t fillers[] = {0x80, 0xbf};
    char whole[4];
    for (size_t i = 0; i < sizeof fillers && bytes.n < sizeof whole; i++) {
        memset(whole, fillers[i], sizeof whole);
        memcpy(whole, bytes.at, bytes.n);
        if (character_read((span){whole, sizeof whole}, &(int32_t){0}) > bytes.n)
            return true;
    }
    return false;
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
        size_t valid = utf8_valid_prefix(bytes.at + at, bytes.n - at), got = 0;
        buf_add(out, bytes.at + at, valid);
        at += valid;
        if (at == bytes.n)
            break;
        while (at + got < bytes.n && utf8_is_unfinished((span){bytes.at + at, got + 1}))
            got++;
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
