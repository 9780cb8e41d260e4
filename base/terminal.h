/* Other people's text, made safe to show. */
#pragma once

#include "base/buf.h"

/* Appends `text`, with escapes for the control characters that a terminal would act on. Newlines
 * and tabs are kept if `multiline`. */
void terminal_text(buf *out, span text, bool multiline);
