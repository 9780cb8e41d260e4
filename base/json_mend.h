/* The valid JSON that jansson refuses. json_read.c has it parse a mended copy of such a text, whose
 * length is the same so that errors keep their places. Nothing else needs this. */
#pragma once

#include <jansson.h>

#include "base/buf.h"

/* Begins the string that holds a long number. It is not UTF-8, so no parsed string has it. */
#define JSON_LONG_MARK '\xff'

/* The place of the quote that closes the string opened at `at`, or a place past the text. */
size_t json_string_end(span text, size_t at);

/* Turns each escape of a lone surrogate into \ufffd. Returns how many there were. */
size_t json_mend_surrogates(buf *text);

/* Turns each long number into a 0 and spaces. Returns how many there were. */
size_t json_blank_long_numbers(buf *text);

/* Puts the long numbers of `text`, or the digits of `all`, back in `tree`, which was parsed from it
 * or from its blanked copy. Takes `tree`, and the caller owns the result. */
json_t *json_restore_numbers(json_t *tree, span text, bool all);
