#include "app/report/table.h"

#include <stdarg.h>

#include "base/utf8.h"

void table_add(table *t, const char *text)
{
    vec_push(&t->cells, str_copy(text ? text : ""));
}

void table_printf(table *t, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vec_push(&t->cells, str_vformat(format, values));
    va_end(values);
}

const column pair_columns[] = {{.title = ""}, {.title = ""}, {0}};

void table_add_pair(table *t, const char *name, const char *value)
{
    if (value) {
        table_add(t, name);
        table_add(t, value);
    }
}

size_t table_width(const table *t)
{
    size_t n = 0;
    while (t->columns[n].title)
        n++;
    return n;
}

size_t table_rows(const table *t)
{
    return t->cells.n / table_width(t);
}

void table_clear(table *t)
{
    str_list_free(&t->cells);
}

/* Row 0 is the titles. */
static const char *cell_at(const table *t, size_t width, size_t row, size_t place)
{
    return row == 0 ? t->columns[place].title : t->cells.at[(row - 1) * width + place];
}

static size_t show_cell(buf *shown, const char *text)
{
    buf_truncate(shown, 0);
    visible_text(shown, span_of(text), false);
    return utf8_length(buf_span(shown));
}

void table_write_text(const table *t, buf *out)
{
    enum { WIDEST_ALIGNED = 80 }; /* one long cell must not stretch every row */
    size_t width = table_width(t), rows = table_rows(t), *widths = mem_new(width, sizeof *widths);
    buf shown = {0};
    for (size_t row = 0; row <= rows; row++)
        for (size_t i = 0; i < width; i++) {
            size_t length = show_cell(&shown, cell_at(t, width, row, i));
            widths[i] = MAX(widths[i], MIN(length, WIDEST_ALIGNED));
        }
    for (size_t row = 0; row <= rows; row++) {
        for (size_t i = 0; i < width; i++) {
            size_t length = show_cell(&shown, cell_at(t, width, row, i));
            int gap = length < widths[i] ? (int)(widths[i] - length) : 0;
            int before = t->columns[i].numeric ? gap : 0;
            buf_printf(out, "%*s%s%*s", before, "", buf_span(&shown).at, gap - before + 2, "");
        }
        while (out->n && out->at[out->n - 1] == ' ')
            buf_truncate(out, out->n - 1);
        buf_add_char(out, '\n');
    }
    buf_free(&shown);
    free(widths);
}

/* Some spreadsheets trim a cell first, and some take the signs of full width too. */
static bool looks_like_formula(const char *text)
{
    static const char *const signs[] = {"=", "+", "-", "@", "＝", "＋", "－", "＠"};
    span trimmed = span_of(text + strspn(text, " \t\r\n"));
    bool found = char_in(*text, "\t\r");
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        found |= span_starts_with(trimmed, span_of(signs[i]));
    return found;
}

static void add_csv_cell(buf *out, const char *text, bool numeric)
{
    bool quoted = strpbrk(text, "\",;\r\n\t") != NULL;
    if (quoted)
        buf_add_char(out, '"');
    if (!numeric && looks_like_formula(text))
        buf_add_char(out, '\'');
    for (; *text; text++) {
        if (*text == '"')
            buf_add_char(out, '"');
        buf_add_char(out, *text);
    }
    if (quoted)
        buf_add_char(out, '"');
}

void table_write_csv(const table *t, bool with_titles, buf *out)
{
    size_t width = table_width(t), rows = table_rows(t);
    for (size_t row = with_titles ? 0 : 1; row <= rows; row++)
        for (size_t i = 0; i < width; i++) {
            add_csv_cell(out, cell_at(t, width, row, i), row > 0 && t->columns[i].numeric);
            buf_add_text(out, i + 1 < width ? "," : "\r\n");
        }
}
