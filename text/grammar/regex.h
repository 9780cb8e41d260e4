/* Regular expressions in JSON Schema's dialect: ECMA-262, by code points, with no flags.
 * Lookahead is exact. What no automaton can do, or dialects read differently, fails the builder. */
#pragma once

#include "text/grammar/dfa.h"

grammar_part regex_parse(grammar_builder *b, span pattern);

/* The texts that a parsed expression matches as a whole, and those with a match anywhere. */
const dfa *regex_whole(grammar_builder *b, grammar_part expression);
const dfa *regex_anywhere(grammar_builder *b, grammar_part expression);

/* regex_whole, of a string literal of ours. */
const dfa *regex_constant(grammar_builder *b, const char *pattern);
