/* The spellings of the strings or numbers that a schema accepts, from below and from above.
 *
 * Only `sure` texts are generated. Under `not` and `oneOf` a text must surely fail a schema, which
 * it does if it is outside `maybe`. The two differ where validators do: on rare forms of a format,
 * on whether 1.0 is an integer, and on numbers with more digits than a double holds. */
#pragma once

#include "text/grammar/dfa.h"

typedef struct {
    const dfa *sure, *maybe;
} language;

extern const language language_all, language_none;

language language_exact(const dfa *d);
language language_and(grammar_builder *b, language x, language y);
language language_or(grammar_builder *b, language x, language y);
language language_not(grammar_builder *b, language x);

/* Strings of a format, and their greatest length. False for a format that is not known. */
bool format_language(grammar_builder *b, span name, language *out, uint32_t *max_length);

/* Numbers. Unless a language is all numbers, its spellings have no exponent. Its `maybe` is only
 * sure to cover those of up to 15 digits, and numbers_minus keeps no longer one where it matters.
 */

typedef struct {
    bool upper, exclusive;
} bound_kind;

language numbers_whole(grammar_builder *b);
language numbers_bounded(grammar_builder *b, const json_t *bound, bound_kind kind);
language numbers_multiple_of(grammar_builder *b, const json_t *divisor);
/* The numbers among `values`. */
language numbers_among(grammar_builder *b, const json_t *const *values, size_t n);
language numbers_minus(grammar_builder *b, language x, language y);
/* What to generate. */
const dfa *numbers_spellings(grammar_builder *b, language numbers);
