/* A whole list of ids to text, as the `tokenizers` library decodes it. */
#pragma once

#include "engine/decode/vocab/decoder.h"
#include "text/tokenizer/lexicon.h"

/* See tokenizer_decode. */
void detokenize(const lexicon *words, const decoder *d, const int32_t *ids, size_t n,
                bool skip_special, buf *out);
