#include "base/terminal.h"

#include "base/unicode/characters.h"
#include "base/utf8.h"

/* Controls, line separators, and those that reorder the text after them. */
static bool is_hidden(int32_t c)
{
    return c < ' ' || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e) ||
           (c >= 0x2066 && c <= 0x2069);
}

void terminal_text(buf *out, span text, bool multiline)
{
    buf valid = {0};
    utf8_add_lossy(&valid, text, true);
    for (size_t at = 0; at < valid.n;) {
        int32_t c = character_next(buf_span(&valid), &at);
        bool is_layout = c == '\n' || c == '\t' || (c == '\r' && valid.at[at] == '\n');
        if (!is_hidden(c) || (multiline && is_layout))
            character_add(out, c);
        else if (c == '\n')
            buf_add_text(out, "\\n");
        else
            buf_printf(out, "\\u%04x", (unsigned)c);
    }
    buf_free(&valid);
}
