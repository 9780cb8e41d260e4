/* Schemas that are enforced as far as they can be.
 *
 * A keyword that cannot be enforced is waived, so that no valid value is lost by it and all else
 * still holds. One try at a grammar finds all such keywords that it can reach, and ends in a
 * refusal if it found any; the caller then builds the grammar again:
 *
 *     do {
 *         b = grammar_builder_new();
 *         s = ...grammar_object_relaxed(b, r, ...) ... grammar_finish(b, ...);
 *         again = s != OK && relaxation_retry(r, b);
 *         grammar_builder_free(b);
 *     } while (again);
 *
 * Schemas that need no waiver take one try, and give the bytes that grammar_object gives. The tries
 * are bounded in steps, so the result is the same on every machine. One thread at a time. */
#pragma once

#include "text/grammar/compile.h"

typedef struct relaxation relaxation;

relaxation *relaxation_new(void);
void relaxation_free(relaxation *r);

/* As grammar_object. `schema` must outlive `r`. With parameters, each try needs new readings. */
status grammar_object_relaxed(grammar_builder *b, relaxation *r, const json_t *schema,
                              object_notation as, grammar_part *out, diag *err);

/* After a try on `b` has been refused: whether another is worth making. */
bool relaxation_retry(relaxation *r, const grammar_builder *b);

/* After a try has succeeded: a list with {"keyword", "at", "reason"} for each keyword of `schema`
 * that is not wholly enforced. "at" is the JSON pointer of the subschema that holds the keyword.
 * Past SCHEMA_MAX_LISTED_BYTES, one last item with the keyword "*" counts the rest. The caller
 * owns the list. */
json_t *relaxation_list(const relaxation *r, const json_t *schema);
