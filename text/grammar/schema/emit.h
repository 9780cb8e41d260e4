/* Turns terms into rules. The algebra is exact; here alone the language is narrowed, to members
 * in one order and bounded whitespace, which can lose a spelling but never admit a wrong value. */
#pragma once

#include "text/grammar/schema/shape.h"

typedef struct {
    algebra *a;
    grammar_builder *b;
    word_list rules; /* for each term: its rule + 1, or 0 */
    word_list todo;  /* terms whose rules are still empty */
} emitter;

/* grammar_schema, with waivers unless `w` is NULL. */
status emit_schema(grammar_builder *b, const json_t *schema, bool only_objects, waivers *w,
                   grammar_part *out, diag *err);

/* The rule for a term's values, which may be filled in later. */
uint32_t emit_value(emitter *e, term t);

/* Rules for one case. */
uint32_t emit_array(emitter *e, const shape_case *c);
uint32_t emit_object(emitter *e, const shape_case *c);

/* The states of a rule that is being laid out, named by lists of words. */
typedef struct {
    grammar_builder *b;
    intern_table keys;
    word_list states; /* in the order of `keys` */
} state_map;

uint32_t state_map_get(state_map *map, word_span key);
/* Copies the key of state number `i`, and returns the state. */
uint32_t state_map_read(const state_map *map, uint32_t i, uint32_t *key);
void state_map_free(state_map *map); /* the contents */

/* Adds a new state after `from`: through the character `c`, or through whitespace. */
uint32_t emit_after_char(grammar_builder *b, uint32_t from, char c);
uint32_t emit_after_space(grammar_builder *b, uint32_t from);
