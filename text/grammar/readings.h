/* How the compiler fills in parameter_readings.
 *
 * A reading is dfa_none where every value is a string, and dfa_all where none is. In any other, a
 * match that starts with `[` or `{` stays one, whatever follows. */
#pragma once

#include "text/grammar/dfa.h"
#include "text/grammar/parameters.h"

/* Each copies `reading`. The first gives that of the function's keys that have none of their own,
 * and must be called before the second. */
void readings_add_function(grammar_builder *b, const parameter_list *list, const dfa *reading);
void readings_add_key(grammar_builder *b, const parameter_list *list, span key, const dfa *reading);
