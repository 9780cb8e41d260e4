/* Ids back to text, under a ByteLevel or SentencePiece decoder. */
#pragma once

#include "engine/decode/vocab/decoder.h"
#include "text/tokenizer/lexicon.h"

/* As tokenizer_decode, with no token to skip. */
void decode_ids(const decoder *d, const lexicon *words, const int32_t *ids, size_t n, buf *out);
