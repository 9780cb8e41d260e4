/* The ranked merges of a BPE model, and the merging itself. Immutable once made. */
#pragma once

#include "text/tokenizer/lexicon.h"
#include "text/tokenizer/word.h"

enum { MERGES_MAX = (1 << 22) - 1 };

typedef struct merges merges;

/* From `model.merges`, written as "a b" or as ["a", "b"]. Borrows `words`. */
status merges_new(const json_t *list, const lexicon *words, merges **out, diag *err);
void merges_free(merges *m);

/* False if no merge can ever join a token that ends in `left` to one that begins with `right`, so
 * that the two sides may be merged apart. */
bool merges_may_join(const merges *m, int32_t left, int32_t right);

/* One thread's working memory. All zeros is ready. */
typedef struct {
    VEC(struct merge_symbol) symbols;
    VEC(uint64_t) queue;
} merge_scratch;

void merge_scratch_free(merge_scratch *scratch);

/* Merges tokens[n] in place, lowest rank first and leftmost among equals, in O(n log n), into
 * tokens within `rights`. Returns how many remain. */
size_t merges_apply(const merges *m, word_token *tokens, size_t n, token_rights rights,
                    merge_scratch *scratch);
