/* The BPE model: one word of pre-tokenized text to ids. Immutable once made. */
#pragma once

#include "pipeline/text/tokenizer/merges.h"

typedef struct bpe bpe;

/* From the `model` of a tokenizer.json. Borrows `words`. */
status bpe_new(const json_t *json, const lexicon *words, bpe **out, diag *err);
void bpe_free(bpe *model);

/* Appends the ids of `word`, which is UTF-8. Returns false, with `out` half done, as soon as it is
 * certain that out->n would pass `limit`. */
bool bpe_encode(const bpe *model, span word, size_t limit, merge_scratch *scratch, token_list *out);
