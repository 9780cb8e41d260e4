/* Other people's text, made safe to show. */
#pragma once

#include "base/buf.h"

/* Appends `text`, with escapes for the characters that a terminal would act on, or that reorder
 * what a reader sees. Line ends and tabs are kept if `multiline`, and JSON then stays the same
 * JSON.
 */
void terminal_text(buf *out, span text, bool multiline);

/* The same, for a report: it also spells out the characters that show nothing but that a model
 * reads. JSON does not stay JSON. */
void visible_text(buf *out, span text, bool multiline);
