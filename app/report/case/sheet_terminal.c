/* A sheet of plain text. Each line of others' text stands behind a bar. Lines are wrapped here,
 * since a terminal would put the rest of a long one at its margin. */
#include "app/report/case/sheet.h"

#include "base/json_write.h"
#include "base/unicode/characters.h"
#include "base/utf8.h"

enum { TAB_COLUMNS = 8, FIRST_WIDE = 0x1100, FACT_NAME_COLUMNS = 12, NARROWEST = 16 };

static const char bar[] = "  │ ";

/* No fewer than a terminal gives it. */
static size_t columns_of(int32_t c)
{
    return c == '\t' ? TAB_COLUMNS : c >= FIRST_WIDE ? 2 : 1;
}

/* The bytes of `line` that go on one row: up to its last space, if it has to be cut. */
static size_t row_length(span line, size_t room)
{
    size_t after_space = 0;
    for (size_t at = 0, used = 0; at < line.n;) {
        size_t before = at;
        int32_t c = character_next(line, &at);
        if ((used += columns_of(c)) > room)
            return after_space ? after_space : before;
        after_space = c == ' ' ? at : after_space;
    }
    return line.n;
}

/* The first row follows `lead`, and the others `indent`. */
static void add_rows(sheet *s, const char *lead, const char *indent, span text, bool multiline)
{
    buf shown = {0};
    visible_text(&shown, text, multiline);
    span rest = buf_span(&shown);
    do {
        const char *end = memchr(rest.at, '\n', rest.n);
        span line = {rest.at, end ? (size_t)(end - rest.at) : rest.n};
        rest = span_between(rest, line.n + (end != NULL), rest.n);
        line.n -= line.n && line.at[line.n - 1] == '\r';
        do {
            size_t taken = utf8_length(span_of(lead)) + 1;
            size_t n =
                s->width ? row_length(line, MAX(s->width, taken + NARROWEST) - taken) : line.n;
            buf_add_text(&s->out, lead);
            buf_add(&s->out, line.at, n);
            buf_add_char(&s->out, '\n');
            line = span_between(line, n, line.n);
            lead = indent;
        } while (line.n);
    } while (rest.n);
    buf_free(&shown);
}

static void begin_step(sheet *s, size_t number, const char *title, tone t, const char *verdict)
{
    (void)t;
    buf_printf(&s->out, "%sStep %zu: %s [%s]\n", number > 1 ? "\n\n" : "", number, title, verdict);
}

static void fact(sheet *s, const char *name, span value)
{
    char *lead = str_format("  %-*s│ ", FACT_NAME_COLUMNS, name);
    char *indent = str_format("  %-*s│ ", FACT_NAME_COLUMNS, "");
    add_rows(s, lead, indent, value, false);
    free(lead);
    free(indent);
}

static void remark(sheet *s, bool warns, const char *text)
{
    buf_add_char(&s->out, '\n');
    add_rows(s, warns ? "! " : "", "  ", span_of(text), false);
}

static void begin_box(sheet *s, box_kind kind, const char *label, span name)
{
    (void)kind;
    char *lead = str_format("%s │ ", label);
    buf_add_char(&s->out, '\n');
    if (name.n)
        add_rows(s, lead, bar, name, false);
    else
        buf_printf(&s->out, "%s\n", label);
    free(lead);
}

static void text(sheet *s, span content)
{
    add_rows(s, bar, bar, content, true);
}

static void add_members(sheet *s, const json_t *value, int depth);

static void add_member(sheet *s, const char *key, const char *mark, const json_t *value, int depth)
{
    char *lead = str_format("%s%*s", bar, 2 * depth, ""), *indent = str_format("%s    ", lead);
    buf row = {0};
    visible_text(&row, span_of(key), false);
    buf_add_text(&row, mark);
    bool has_rows = data_has_rows(value, depth + 1);
    if (!has_rows) {
        buf_add_char(&row, ' ');
        json_add_plain(&row, value);
    }
    add_rows(s, lead, indent, buf_span(&row), true);
    if (has_rows)
        add_members(s, value, depth + 1);
    buf_free(&row);
    free(lead);
    free(indent);
}

static void add_members(sheet *s, const json_t *value, int depth)
{
    const char *key;
    json_t *member;
    size_t i;
    json_object_foreach ((json_t *)value, key, member)
        add_member(s, key, ":", member, depth);
    json_array_foreach (value, i, member) {
        char *number = str_format("%zu", i + 1);
        add_member(s, number, ".", member, depth);
        free(number);
    }
}

static void data(sheet *s, const json_t *value)
{
    add_members(s, value, 0);
}

static void end(sheet *s)
{
    (void)s;
}

const sheet_methods terminal_methods = {begin_step, fact, remark, begin_box, text, data, end, end};
