/* A table of text cells, filled row by row, and written for a terminal, a spreadsheet or a page.
 * Whatever a cell holds stays text in each. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"
#include "base/terminal.h"

typedef struct {
    const char *title; /* NULL ends a list */
    bool numeric;      /* aligned to the right, and never a user's text */
} column;

/* Set `columns`, which is borrowed, and leave the rest zero. */
typedef struct {
    const column *columns;
    str_list cells;
} table;

/* Each adds the next cell; a full row wraps. */
void table_add(table *t, const char *text);
void table_printf(table *t, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* For a table of names and values, with no titles. A NULL value adds nothing. */
extern const column pair_columns[];
void table_add_pair(table *t, const char *name, const char *value);

size_t table_width(const table *t);
size_t table_rows(const table *t);

/* Drops the cells. The table can be filled again, so a long list can go out in parts. */
void table_clear(table *t);

/* Aligned columns under their titles. */
void table_write_text(const table *t, buf *out);

/* RFC 4180. Text that a spreadsheet would run as a formula gets an apostrophe before it. */
void table_write_csv(const table *t, bool with_titles, buf *out);
