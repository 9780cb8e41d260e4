/* A tokenizer's tokens, by id and by spelling. Immutable once shared. */
#pragma once

#include "engine/decode/vocab/spellings.h"
#include "text/voice.h"

typedef struct lexicon lexicon;

/* From a parsed tokenizer.json, of which it keeps nothing. The caller frees *out even on failure,
 * as with every part of a tokenizer. */
status lexicon_new(const json_t *file, lexicon **out, diag *err);
void lexicon_free(lexicon *words);

int32_t lexicon_size(const lexicon *words);

/* Any id may be asked about: one that has no token has no roles and an empty spelling. */
span lexicon_spelling(const lexicon *words, int32_t id);
unsigned lexicon_roles(const lexicon *words, int32_t id);

/* The least voice that may spell a token: VOICE_CONTROL if it is special, VOICE_MARKED if it has
 * been made a marker and is not, and otherwise VOICE_TEXT. */
voice lexicon_least_voice(const lexicon *words, int32_t id);
void lexicon_set_marker(lexicon *words, int32_t id);

/* The same words, which it borrows, with markers of its own. */
lexicon *lexicon_view_new(const lexicon *words);
void lexicon_view_free(lexicon *view);

/* The id of the token with this spelling and any of these TOKEN_ roles, or -1. */
int32_t lexicon_find(const lexicon *words, span spelling, unsigned roles);

/* The size and the hash of an open-addressed table. The seed changes from run to run, so that no
 * file can be written to collide; nothing but speed depends on it. */
typedef struct {
    size_t mask; /* the number of slots, less one */
    uint64_t seed;
} table_shape;

table_shape table_shape_for(size_t entries);
