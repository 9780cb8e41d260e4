/* Rules for strings, and for JSON's whitespace. */
#pragma once

#include "text/grammar/dfa.h"

/* What follows a string's opening quote: `min` to `max` characters that `text` accepts, escaped as
 * need be, and the closing quote. Where any character may come, so may any escape of it. */
uint32_t string_rule(grammar_builder *b, const dfa *text, uint32_t min, uint32_t max);

/* The same with no escapes, and with `close`, which is ASCII, in place of the quote. */
uint32_t raw_string_rule(grammar_builder *b, const dfa *text, uint32_t min, uint32_t max,
                         const char *close);

/* The same, with the reserved character `quote` in place of `close`. */
uint32_t terse_string_rule(grammar_builder *b, const dfa *text, uint32_t min, uint32_t max,
                           uint32_t quote);

/* string_rule for one text, laid between two states. */
void string_lay(grammar_builder *b, span text, uint32_t from, uint32_t to);

/* Exactly `text`, which outlives the builder. */
uint32_t literal_rule(grammar_builder *b, const char *text);

/* Nothing, a space, or a line break and its indentation. */
uint32_t space_rule(grammar_builder *b);
