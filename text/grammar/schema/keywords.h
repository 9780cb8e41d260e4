/* What the files that give keywords their meaning share. */
#pragma once

#include "text/grammar/schema/shape.h"

/* One keyword of one subschema. */
typedef struct {
    algebra *a;
    grammar_builder *b;
    const json_t *schema, *value;
    const char *name;
    int detail; /* from the table in keywords.c */
} use;

/* Narrows `s`, which is what the keywords before it have left. */
typedef shape keyword_fn(const use *u, shape s);

/* Fails the builder; the caller's caller names the keyword. */
shape use_refuse(const use *u, const char *why);
/* Whether `schema` cannot be negated, for what is waived in it. Then the keyword `name`, which
 * needs that, is listed as waived. */
bool use_cannot_negate(const use *u, const json_t *schema, const char *name);
/* `s`, with its values of `kind` kept to those in `c`. */
shape use_narrow(const use *u, shape s, case_kind kind, shape_case c);
shape use_subschema(const use *u, const json_t *schema);
/* Another keyword of the same subschema, or NULL. */
const json_t *use_sibling(const use *u, const char *name);
uint32_t use_count(const use *u, const json_t *value);
grammar_part use_pattern(const use *u, span pattern);

/* containers.c */

/* Every value but the objects that lack one of these names. */
shape use_names(const use *u, const json_t *names);
keyword_fn on_prefix, on_items, on_additional_items, on_contains, on_unique, on_properties,
    on_required, on_pattern_properties, on_additional_properties, on_property_names, on_unevaluated;
