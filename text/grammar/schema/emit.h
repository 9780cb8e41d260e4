/* Turns terms into rules. The algebra is exact; here alone the language is narrowed, to members
 * in one order and bounded whitespace, which can lose a spelling but never admit a wrong value. */
#pragma once

#include "text/grammar/parameters.h"
#include "text/grammar/schema/shape.h"

typedef struct {
    algebra *a;
    grammar_builder *b;
    uint32_t quote;  /* of terse notation; 0 for JSON */
    word_list rules; /* for each term: its rule + 1, or 0 */
    word_list todo;  /* terms whose rules are still empty */
} emitter;

/* grammar_object, or grammar_schema if `objects` is NULL; with waivers unless `w` is NULL. */
status emit_schema(grammar_builder *b, const json_t *schema, const object_notation *objects,
                   waivers *w, grammar_part *out, diag *err);

/* The rule for a term's values, which may be filled in later. */
uint32_t emit_value(emitter *e, term t);

/* Each fills in `r`: with a shape's values, and with the objects of the root `schema`. */
void emit_shape(emitter *e, shape s, rule r);
void emit_parameters(emitter *e, const json_t *schema, case_list cases, const parameter_list *list,
                     rule r);

/* Rules for one case, in the emitter's notation. */
uint32_t emit_array(emitter *e, const shape_case *c);
uint32_t emit_object(emitter *e, const shape_case *c);
/* A least count takes states for each character or item, so a large one answers for the work. */
void emit_settle_count(emitter *e, attempt begun, const shape_case *c);

/* Keys that an object's case does not name, and that its rules and witnesses treat alike. */
typedef struct {
    const dfa *keys;
    term value;
    uint32_t witnesses;
} region;

typedef VEC(region) region_list;

region_list object_regions(emitter *e, const shape_case *c);

/* How an object is written. Each function gives a rule. */
typedef struct {
    char opening; /* or 0 */
    uint32_t (*before_key)(void *context, bool is_first);
    /* From the start of its key, which is `name` unless there are `keys`. */
    uint32_t (*member)(void *context, span name, const dfa *keys, term value);
    uint32_t (*closing)(void *context);
    void *context;
} object_style;

uint32_t emit_object_as(emitter *e, const shape_case *c, region_list regions,
                        const object_style *style);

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

/* The same in the emitter's notation: through any whitespace that it allows, and through a string's
 * opening quote. */
uint32_t emit_after_gap(emitter *e, uint32_t from);
uint32_t emit_after_quote(emitter *e, uint32_t from);
/* The rule for what follows that quote, as string_rule's; and one such text, between two states. */
uint32_t emit_string(emitter *e, const dfa *text, uint32_t min, uint32_t max);
void emit_lay_string(emitter *e, span text, uint32_t from, uint32_t to);
