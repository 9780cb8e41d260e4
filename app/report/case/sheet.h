/* What the steps of a case are written on: a page, or a terminal.
 *
 * A `const char *` is the program's own words. A `span` or a JSON value is someone else's, and a
 * sheet sets it apart, so that it cannot pass for them. */
#pragma once

#include "app/report/html.h"
#include "base/json_read.h"

typedef enum {
    BOX_ASKED,    /* what the application sent */
    BOX_ANSWERED, /* what the model gave */
    BOX_STATED,   /* what a caller says happened */
    BOX_FOLDED,   /* closed on a screen until it is asked for, and open in print */
    BOX_VERBATIM, /* that, for text in which each space matters */
} box_kind;

typedef struct sheet sheet;

/* Boxes do not nest. Text and data go in a box, and facts right after a step's beginning. */
typedef struct {
    void (*begin_step)(sheet *s, size_t number, const char *title, tone t, const char *verdict);
    void (*fact)(sheet *s, const char *name, span value);
    void (*remark)(sheet *s, bool warns, const char *text);
    void (*begin_box)(sheet *s, box_kind kind, const char *label, span name); /* it may be empty */
    void (*text)(sheet *s, span text);
    void (*data)(sheet *s, const json_t *value); /* an object or array; through sheet_value */
    void (*end_box)(sheet *s);
    void (*end_step)(sheet *s);
} sheet_methods;

/* Set `methods`, and `width` for a terminal. The caller takes what gathers in `out`. */
struct sheet {
    const sheet_methods *methods;
    size_t width; /* in columns; 0 if lines never wrap */
    buf out;
    box_kind box; /* the open one */
};

extern const sheet_methods page_methods, terminal_methods;
extern const char page_sheet_css[];

void sheet_remark(sheet *s, bool warns, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Each writes a whole box. The second lays out text that is a JSON object or array. */
void sheet_text(sheet *s, box_kind kind, const char *label, span name, span text);
void sheet_text_or_data(sheet *s, box_kind kind, const char *label, span name, span text);
void sheet_value(sheet *s, box_kind kind, const char *label, span name, const json_t *value);

/* Whether a value at this depth, from 0, gets rows of its own. */
bool data_has_rows(const json_t *value, int depth);

/* Appends the start of `text`, on one line, and an ellipsis if there is more. */
void add_excerpt(buf *out, span text, size_t characters);
