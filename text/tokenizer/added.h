/* Added tokens, which are cut out of text before the pre-tokenizer sees it. Some are looked for in
 * the text as it was given, and the rest in what the normalizer makes of the gaps between those. */
#pragma once

#include "text/tokenizer/lexicon.h"
#include "text/tokenizer/steps.h"

enum {
    ADDED_MAX_BYTES = 512, /* of one token; a search costs at most this much for a byte of text */
    ADDED_MAX_TOTAL_BYTES = 4 << 20,
};

typedef struct added_set added_set; /* immutable */

/* Makes both sets from the `added_tokens` of the file that `words` came from. */
status added_sets_new(const json_t *list, const lexicon *words, const step_list *normalizer,
                      added_set **raw, added_set **normalized, diag *err);
void added_set_free(added_set *set);

/* A pass over one piece. Set the first three members, and zero the rest. */
typedef struct {
    const added_set *set;
    const uint8_t *least_voices; /* that may spell each token, by id */
    piece whole;
    size_t searched;  /* where the search goes on */
    size_t start;     /* of the token last found, with the space that lstrip took */
    size_t taken;     /* where the next gap begins */
    size_t space_end; /* of the white space that rstrip last took */
} added_search;

/* Finds the next token that its bytes' voices may spell, leftmost and then longest, and the gap
 * before it, which may be empty. Returns its id, or -1 with the rest of the piece as the gap. */
int32_t added_next(added_search *search, piece *gap);
