/* Where two answers differ: by line of text, and by JSON field. Both must have passed
 * answer_check. The caller owns every value that is returned. */
#pragma once

#include "base/json_read.h"

/* Appends the lines of two `output`s that differ, with a few around them, as a diff has them. */
void text_diff(buf *out, const json_t *recorded, const json_t *computed);

/* Reads each choice's text and its calls' arguments as JSON, and lists the first fields that
 * differ, as {choice, path, recorded, computed}. A side that lacks the field is left out. Layout,
 * the order of members and the spelling of numbers do not count. Text that is not JSON is compared
 * as it stands. */
json_t *field_diff(const json_t *recorded, const json_t *computed);
