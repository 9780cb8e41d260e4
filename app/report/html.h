/* The pieces of a report page: one file with no script and no outside resource, made to be read
 * and printed. Each call appends to `out`, and escapes every text that it is given. */
#pragma once

#include "app/report/table.h"
#include "base/diag.h"

typedef enum { TONE_GOOD, TONE_UNSURE, TONE_BAD } tone;

/* The title is also the first heading. The end says which release made the page, and when. */
void html_begin(buf *out, const char *title);
void html_begin_styled(buf *out, const char *title, const char *more_css);
void html_end(buf *out);

const char *tone_class(tone t); /* the class that colours an element */

/* The page's conclusion, in a coloured box. */
void html_banner(buf *out, tone t, const char *headline, const char *detail);

void html_heading(buf *out, const char *text);
void html_paragraph(buf *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Text whose lines and spaces matter, such as a prompt. */
void html_quote(buf *out, span text);

/* Cells that read "pass", "match", "unchecked", "skipped", "fail" or "mismatch" are coloured. A
 * table whose titles are all "" has no row of titles. */
void html_table(buf *out, const table *t);

/* Escaped text, for markup of the caller's own, such as an SVG chart. Safe in quoted attributes. */
void html_text(buf *out, span text);

/* Whether a --report could replace `path`. Ask before the work, which may take hours. */
status html_check_path(const char *path, diag *err);
