/* Python's two ways of filling in a format string, and padding. */
#pragma once

#include "text/jinja/value.h"

/* format % operand, with the conversions s, r, d, i, x, X, o, e, E, f, g and G. */
value jinja_percent_format(jinja_state *s, span format, value operand);

/* format.format(...), with fields such as {}, {0}, {name!r} and {:>8.2f}. `named` may be NULL. */
value jinja_brace_format(jinja_state *s, span format, const sequence *positional,
                         const dict *named);

/* Appends `text`, filled to `width` characters. `align` is '<', '>' or '^', as in a format; 'c'
 * for str.center, which rounds otherwise; or '=' to fill after a sign. */
void jinja_add_padded(jinja_state *s, value *out, span text, int64_t width, char align, span fill);
