/* Parts: the expressions that regular expressions, GBNF and callers build, and their graphs. */
#pragma once

#include "text/grammar/builder.h"

typedef enum {
    PART_SET,
    PART_SEQUENCE,
    PART_CHOICE,
    PART_REPEAT,
    PART_CALL,
    /* Only inside a regular expression. */
    PART_AT_START,
    PART_AT_END,
    PART_AHEAD,
    PART_NOT_AHEAD,
} part_kind;

struct part {
    part_kind kind;
    uint32_t label; /* a set, a rule, or the one part inside */
    uint32_t min, max;
    const grammar_part *inside; /* of a sequence or a choice */
    size_t n;
    int depth;
};

/* In a regular expression's graph, an edge that reads nothing and whose label is an assertion. */
enum { EDGE_ASSERTION = EDGE_CALL + 1 };

grammar_part part_new(grammar_builder *b, part_kind kind, uint32_t label);
grammar_part part_char(grammar_builder *b, uint32_t c);

/* Adds paths that match `id`, and no edge into `from` or out of `to`, so they may be one state.
 * In the builder's own graph long repetitions become rules; in any other they are written out. */
void part_lay(grammar_builder *b, graph *g, grammar_part id, uint32_t from, uint32_t to);
