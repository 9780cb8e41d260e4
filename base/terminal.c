#include "base/terminal.h"

#include "base/utf8.h"

/* The character at `at`, in well-formed text, if it is one beyond ASCII that must not be shown as
 * it is: a C1 control, a line separator, or one that reorders the text after it. Otherwise 0. */
static unsigned hidden_control(const unsigned char *at)
{
    if (at[0] == 0xc2)
        return at[1] < 0xa0 ? at[1] : 0;
    unsigned c = at[0] == 0xe2 ? 0x2000u | (at[1] & 0x3fu) << 6 | (at[2] & 0x3fu) : 0;
    return (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069) ? c : 0;
}

void terminal_text(buf *out, span text, bool multiline)
{
    buf valid = {0};
    utf8_add_lossy(&valid, text, true);
    for (size_t i = 0; i < valid.n; i++) {
        unsigned char c = (unsigned char)valid.at[i];
        unsigned hidden = hidden_control((const unsigned char *)valid.at + i);
        bool is_layout = c == '\n' || c == '\t' || (c == '\r' && valid.at[i + 1] == '\n');
        if (hidden) {
            buf_printf(out, "\\u%04x", hidden);
            i += c == 0xc2 ? 1 : 2;
        } else if ((c >= ' ' && c != 0x7f) || (multiline && is_layout)) {
            buf_add_char(out, (char)c);
        } else if (c == '\n') {
            buf_add_text(out, "\\n");
        } else {
            buf_printf(out, "\\u%04x", c);
        }
    }
    buf_free(&valid);
}
