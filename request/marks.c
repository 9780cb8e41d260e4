#include "request/marks.h"

#include <string.h>

span mark_text(size_t index)
{
    static const char *const marks[MOST_MARKS] = {MARK_0, MARK_1, MARK_2, MARK_3, MARK_4, MARK_5};
    return span_of(marks[index]);
}

uint32_t mark_character(const char *text)
{
    return FIRST_MARK + ((uint8_t)text[MARK_BYTES - 1] & 0x3f);
}

void marks_strip(buf *out, span text)
{
    for (const char *mark; text.n && (mark = memchr(text.at, MARK_LEAD, text.n));) {
        size_t before = (size_t)(mark - text.at);
        buf_add(out, text.at, before);
        text = (span){mark + MARK_BYTES, text.n - before - MARK_BYTES};
    }
    buf_add_span(out, text);
}
