/* The BPE model: one word of pre-tokenized text to ids. Immutable once made. */
#pragma once

#include "engine/decode/vocab/decoder.h"
#include "text/tokenizer/merges.h"

typedef struct bpe bpe;

/* From the `model` of a tokenizer.json. Borrows `words` and `d`. `plain` is what any text
 * may become. */
status bpe_new(const json_t *json, const lexicon *words, const decoder *d, token_rights plain,
               bpe **out, diag *err);
void bpe_free(bpe *model);

/* Appends the tokens of `word`, which is UTF-8, but only those within `rights`. It
 * stops short once out->n is past `limit`, and is sure to stay so.
 *
 * A character that has no token, no fallback bytes and no unk_token becomes U+FFFD. Where that has
 * no tokens either, the result is ERR_BAD_INPUT, blamed on the prompt. */
status bpe_encode(const bpe *model, span word, token_rights rights, size_t limit,
                  merge_scratch *scratch, word_tokens *out, diag *err);
