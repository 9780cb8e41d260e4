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

static bool is_variation_selector(int32_t c)
{
    return (c >= 0xfe00 && c <= 0xfe0f) || (c >= 0xe0100 && c <= 0xe01ef);
}

/* Spaces of no width, and fillers; and the tag characters and runs of variation selectors, which
 * can spell a whole hidden sentence. Joiners, marks of direction and one selector stay, since
 * scripts need them. */
static bool shows_nothing(int32_t c, int32_t previous)
{
    return c == 0x180e || c == 0x200b || (c >= 0x2060 && c <= 0x206f) || c == 0x3164 ||
           c == 0xfeff || c == 0xffa0 || (c >= 0xe0000 && c <= 0xe007f) ||
           (is_variation_selector(c) && is_variation_selector(previous));
}

void visible_text(buf *out, span text, bool multiline)
{
    buf safe = {0};
    terminal_text(&safe, text, multiline);
    int32_t previous = 0;
    for (size_t at = 0; at < safe.n;) {
        int32_t c = character_next(buf_span(&safe), &at);
        if (shows_nothing(c, previous))
            buf_printf(out, c > 0xffff ? "\\U%08x" : "\\u%04x", (unsigned)c);
        else
            character_add(out, c);
        previous = c;
    }
    buf_free(&safe);
}
