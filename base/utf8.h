/* UTF-8 checks, for text from users and for token bytes, which may split a character. */
#pragma once

#include "base/buf.h"
#include "base/diag.h"

/* The length of the longest prefix that is whole, well-formed UTF-8. */
size_t utf8_valid_prefix(const char *text, size_t n);

/* Whether more bytes could make one character of these. */
bool utf8_is_unfinished(span bytes);

/* ERR_BAD_INPUT, with the place, unless this is UTF-8 text, which has no NUL. The message starts
 * with `what`. */
status utf8_check(const char *what, span text, diag *err);

/* Appends `bytes`, with U+FFFD for each maximal ill-formed part (Unicode's recommended practice,
 * and Python's). Unless `final`, it stops before a trailing character that more bytes could
 * complete, so the result is the same however the input is cut. Returns the bytes consumed. */
size_t utf8_add_lossy(buf *out, span bytes, bool final);

/* The number of characters in well-formed text. */
size_t utf8_length(span text);
