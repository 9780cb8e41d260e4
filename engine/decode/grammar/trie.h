/* A vocabulary arranged for masks. Immutable once built, so any thread may read one.
 *
 * Most of an output is the inside of a string, where nearly every token is allowed. So the tokens
 * made only of plain characters, which a JSON string holds unescaped, are kept as ready masks by
 * their length, and the few others have a trie of their own. */
#pragma once

#include "engine/decode/grammar/form.h"
#include "engine/decode/vocab/vocab.h"

enum { TRIE_PLAIN_RANGES = 5, TRIE_LONGEST_PLAIN = 128 };

extern const char_range plain_chars[TRIE_PLAIN_RANGES];

typedef struct {
    uint32_t first_child; /* children lie side by side, by rising byte */
    int32_t token;        /* the lowest id that ends here, or -1 */
    uint16_t n_children;
    uint8_t byte;
} trie_node;

/* Node 0 is the root. */
typedef VEC(trie_node) trie;

typedef struct {
    int32_t token, same_as;
} token_twin;

typedef struct {
    size_t words;   /* in a mask */
    size_t longest; /* token, in bytes */
    trie all, not_plain;
    VEC(token_twin) twins; /* tokens with the bytes of a lower id */
    /* Mask k has the plain tokens of at most k characters; a last, unfinished one counts. */
    uint32_t *plain_masks;
    size_t longest_plain;
} token_index;

token_index *token_index_new(const vocab *v);
void token_index_free(token_index *index);

/* The longest token that `bytes` start with, or -1. */
int32_t token_index_longest(const token_index *index, span bytes);
