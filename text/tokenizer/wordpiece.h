/* The WordPiece model: one word of pre-tokenized text to ids, and ids back to text. Immutable once
 * made. */
#pragma once

#include "text/tokenizer/lexicon.h"
#include "text/tokenizer/word.h"

typedef struct wordpiece wordpiece;

/* From the `model` and `decoder` of a tokenizer.json. Borrows `words`. Release it with free(). */
status wordpiece_new(const json_t *file, const lexicon *words, wordpiece **out, diag *err);

/* Appends the tokens of `word`, which is UTF-8: the longest at each place that is within
 * `rights`, or else the unknown token for the whole word. */
void wordpiece_encode(const wordpiece *model, span word, token_rights rights, word_tokens *out);

/* As tokenizer_decode, with no token to skip. */
void wordpiece_decode(const wordpiece *model, const int32_t *ids, size_t n, buf *out);
