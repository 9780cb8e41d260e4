/* Extended grapheme clusters (Unicode's annex 29): a letter with its marks, an emoji sequence and
 * the like. One rule is left out, so the two regional indicators of a flag stand apart. */
#pragma once

#include "base/buf.h"

/* The end of the cluster that begins at `start` in `text`, which is UTF-8. */
size_t grapheme_end(span text, size_t start);
