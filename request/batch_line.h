/* One request of a file: a body, perhaps with a `custom_id`, or a Batch line around one. */
#pragma once

#include "request/json_lines.h"

/* Owns what a json_line points to outside its text. All zeros is empty. */
typedef struct {
    buf body;
    json_t *parsed, *custom_id;
} batch_line;

/* Sets the body, id and dialect of `out`, which borrows from `text` and from the empty `b`. */
status batch_line_read(batch_line *b, span text, json_line *out, diag *err);

/* Sets only the id: a line that does not parse may still say whose it is. */
void batch_line_salvage(batch_line *b, span text, json_line *out);

void batch_line_clear(batch_line *b);
