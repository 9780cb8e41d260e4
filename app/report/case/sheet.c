#include "app/report/case/sheet.h"

#include "base/json_write.h"
#include "base/unicode/characters.h"

/* Data past these is shown as its JSON text. */
enum { DEEPEST_LAID_OUT = 5, LONGEST_LAID_OUT = 1 << 20 };

void sheet_remark(sheet *s, bool warns, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    char *text = str_vformat(format, values);
    va_end(values);
    s->methods->remark(s, warns, text);
    free(text);
}

bool data_has_rows(const json_t *value, int depth)
{
    return depth < DEEPEST_LAID_OUT && (json_object_size(value) || json_array_size(value));
}

void sheet_text(sheet *s, box_kind kind, const char *label, span name, span text)
{
    s->box = kind;
    s->methods->begin_box(s, kind, label, name);
    s->methods->text(s, text);
    s->methods->end_box(s);
}

void sheet_value(sheet *s, box_kind kind, const char *label, span name, const json_t *value)
{
    buf plain = {0};
    if (value)
        json_add_plain(&plain, value);
    if (data_has_rows(value, 0) && plain.n <= LONGEST_LAID_OUT) {
        s->box = kind;
        s->methods->begin_box(s, kind, label, name);
        s->methods->data(s, value);
        s->methods->end_box(s);
    } else {
        sheet_text(s, kind, label, name, buf_span(&plain));
    }
    buf_free(&plain);
}

void sheet_text_or_data(sheet *s, box_kind kind, const char *label, span name, span text)
{
    json_t *value = NULL;
    diag not_json;
    if (text.n <= LONGEST_LAID_OUT)
        json_parse(text, JSON_AS_SENT | JSON_KEEP_DIGITS, &value, &not_json);
    if (data_has_rows(value, 0))
        sheet_value(s, kind, label, name, value);
    else
        sheet_text(s, kind, label, name, text);
    json_decref(value);
}

void add_excerpt(buf *out, span text, size_t characters)
{
    static const char spaces[] = " \t\r\n";
    text = span_trim(text, spaces);
    for (size_t n = 0; text.n && n < characters; n++) {
        size_t at = 0;
        if (span_take(&text, spaces).n)
            buf_add_char(out, ' ');
        else
            character_add(out, character_next(text, &at));
        text = span_between(text, at, text.n);
    }
    buf_add_text(out, text.n ? "…" : "");
}
