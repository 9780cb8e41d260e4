/* Where two answers differ: by token, by line of text, and by JSON field. Both must have passed
 * answer_check. The caller owns every value that is returned. */
#pragma once

#include "base/json_read.h"

/* The first difference in tokens or bits, in the shape of replay's; NULL if there is none, or if
 * `recorded` is NULL:
 *
 *   {kind, choice, position, recorded: {token, text}, computed: {token, text}, margin}
 *
 * `kind` is "token" or "end" if any token differs; otherwise "logits", "prompt" or "logprobs".
 * What the two answers cannot tell is null, for their runner to fill in. */
json_t *first_diff_find(const json_t *recorded, const json_t *computed);

bool first_diff_is_in_tokens(const json_t *first_diff);

/* False if it has no position. */
bool first_diff_place(const json_t *first_diff, size_t *choice_index, size_t *position);
void first_diff_set_margin(json_t *first_diff, float margin); /* unless it is not finite */

/* Appends a sentence, with no full stop. */
void first_diff_describe(buf *out, const json_t *first_diff);

/* Appends the lines of two `output`s that differ, with a few around them, as a diff has them. */
void text_diff(buf *out, const json_t *recorded, const json_t *computed);

/* Reads each choice's text and its calls' arguments as JSON, and lists the first fields that
 * differ, as {choice, path, recorded, computed}. A side that lacks the field is left out. Layout,
 * the order of members and the spelling of numbers do not count. Text that is not JSON is compared
 * as it stands. */
json_t *field_diff(const json_t *recorded, const json_t *computed);
