#include "base/terminal.h"

#include "base/utf8.h"

void terminal_text(buf *out, span text, bool multiline)
{
    buf valid = {0};
    utf8_add_lossy(&valid, text, true);
    for (size_t i = 0; i < valid.n; i++) {
        unsigned char c = (unsigned char)valid.at[i];
        if (c == 0xc2 && (unsigned char)valid.at[i + 1] < 0xa0) /* the C1 controls */
            buf_printf(out, "\\u%04x", (unsigned char)valid.at[++i]);
        else if ((c >= ' ' && c != 0x7f) || (multiline && (c == '\n' || c == '\t')))
            buf_add_char(out, (char)c);
        else if (c == '\n')
            buf_add_text(out, "\\n");
        else
            buf_printf(out, "\\u%04x", c);
    }
    buf_free(&valid);
}
