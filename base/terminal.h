/* Other people's text, made safe to show. */
#pragma once

#include "base/buf.h"

/* Appends `text`, with escapes for the characters that a terminal would act on, or that reorder
 * what a reader sees. Line ends and tabs are kept if `multiline`, and JSON then stays the same
 * JSON.
 */
void terminal_text(buf *out, span text, bool multiline);
