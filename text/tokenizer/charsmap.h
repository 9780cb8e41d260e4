/* The Precompiled normalizer: SentencePiece's table of replacements. Immutable once made. */
#pragma once

#include "base/diag.h"
#include "text/tokenizer/piece.h"

enum { CHARSMAP_MAX_REPLACEMENT = 64 }; /* bytes */

typedef struct charsmap charsmap;

/* From `precompiled_charsmap`, in base64. The caller frees *out even on failure. */
status charsmap_new(span base64, charsmap **out, diag *err);
void charsmap_free(charsmap *map);

/* Appends all of out->from, normalized. It stops short, and is false, once `out` has more than
 * `most` bytes. */
bool charsmap_normalize(const charsmap *map, size_t most, rewriting *out);
