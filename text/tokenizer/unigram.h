/* The Unigram model: one word of pre-tokenized text to the ids whose scores have the highest sum.
 * Immutable once made. */
#pragma once

#include "text/tokenizer/lexicon.h"
#include "text/tokenizer/word.h"

enum { UNIGRAM_MAX_BYTES = 128 }; /* of one token; a character costs at most this many look-ups */

typedef struct unigram unigram;

/* From the `model` of the tokenizer.json that `words` came from. Borrows `words`. */
status unigram_new(const json_t *json, const lexicon *words, unigram **out, diag *err);
void unigram_free(unigram *model);

/* Appends the tokens of `word`, which is UTF-8, but only those within `rights`. A run
 * of characters that have no token becomes one unknown token. */
void unigram_encode(const unigram *model, span word, token_rights rights, word_tokens *out);
