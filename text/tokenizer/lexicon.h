/* A tokenizer's tokens, by id and by spelling. Immutable once made. */
#pragma once

#include "engine/decode/vocab/spellings.h"

typedef struct lexicon lexicon;

/* From a parsed tokenizer.json, of which it keeps nothing. The caller frees *out even on failure,
 * as with every part of a tokenizer. */
status lexicon_new(const json_t *file, lexicon **out, diag *err);
void lexicon_free(lexicon *words);

int32_t lexicon_size(const lexicon *words);

/* Any id may be asked about: one that has no token has no roles and an empty spelling. */
span lexicon_spelling(const lexicon *words, int32_t id);
unsigned lexicon_roles(const lexicon *words, int32_t id);

/* The id of the token with this spelling and any of these TOKEN_ roles, or -1. */
int32_t lexicon_find(const lexicon *words, span spelling, unsigned roles);

/* The size and the hash of an open-addressed table. The seed changes from run to run, so that no
 * file can be written to collide; nothing but speed depends on it. */
typedef struct {
    size_t mask; /* the number of slots, less one */
    uint64_t seed;
} table_shape;

table_shape table_shape_for(size_t entries);
