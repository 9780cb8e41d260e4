/* Works out the tokens that may follow a place, by walking the token trie beside the parser. */
#pragma once

#include "engine/decode/grammar/parser.h"
#include "engine/decode/grammar/trie.h"

/* Each place that a walk enters is charged once, for its work and for MASK_PLACE_COST, whether or
 * not it was open already. So a walk fails the same way on any cache. The limit may only rise. */
enum { MASK_MAX_WORK = 1 << 21, MASK_PLACE_COST = 32 };

typedef struct trie_visit trie_visit;

/* What has been learnt about one grammar. */
typedef struct {
    const form *form;
    uint32_t *slack; /* for parser_unlimit */
    uint8_t *traits; /* for each state */
    uint64_t walks;
    VEC(trie_visit) todo;
    word_list sets, reached;
} masker;

masker masker_for(const form *f);
void masker_free(masker *m); /* the contents */

/* A place with the same mask as `at`, which more places share. */
place_id masker_simplify(const masker *m, parser *p, const token_index *index, place_id at);

/* Writes the mask, and the number of trie nodes that it took. False if it took too much work. */
bool masker_walk(masker *m, parser *p, const token_index *index, place_id at, uint32_t *words,
                 size_t *nodes);
