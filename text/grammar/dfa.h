/* Deterministic automata over characters, which can be intersected and subtracted. Immutable, and
 * in the builder's memory. From every state some text is accepted, except in dfa_none. */
#pragma once

#include "text/grammar/builder.h"

#define DFA_DEAD UINT32_MAX

typedef struct {
    uint32_t low, high, target;
} dfa_arc;

typedef struct {
    uint32_t first, n; /* its arcs, rising */
    bool accepts;
} dfa_state;

/* State 0 is the start. */
struct dfa {
    const dfa_state *states;
    const dfa_arc *arcs;
    uint32_t n;
};

/* No text, every text, and only the empty text. Any result with no text is &dfa_none. */
extern const dfa dfa_none, dfa_all, dfa_blank;

/* Where `c` leads, from a state or from DFA_DEAD. Lowers *last so that the characters from `c` to
 * it all lead there. */
uint32_t dfa_next(const dfa *d, uint32_t state, uint32_t c, uint32_t *last);
bool dfa_matches(const dfa *d, span text);

const dfa *dfa_and(grammar_builder *b, const dfa *x, const dfa *y);
const dfa *dfa_or(grammar_builder *b, const dfa *x, const dfa *y);
const dfa *dfa_minus(grammar_builder *b, const dfa *x, const dfa *y);

typedef VEC(span) span_list;

/* Exactly these UTF-8 texts. Sorts the list. */
const dfa *dfa_of_texts(grammar_builder *b, span_list *texts);
/* The texts of `min` to `max` characters; `max` may be GRAMMAR_UNBOUNDED. */
const dfa *dfa_of_lengths(grammar_builder *b, uint32_t min, uint32_t max);

/* A rule that matches the same texts. */
uint32_t dfa_rule(grammar_builder *b, const dfa *d);
/* Adds to `ranges` the characters that lead where the state's arc `i` does, and returns true; or
 * returns false if an earlier arc leads there. */
bool dfa_gather(grammar_builder *b, const dfa *d, uint32_t state, uint32_t i, range_list *ranges);

/* Building one by exploration. A state is named by a list of words. A visitor adds the arcs of the
 * state `key` by rising character, and returns whether it accepts. */
typedef struct dfa_explorer dfa_explorer;
typedef bool dfa_visitor(void *context, dfa_explorer *explorer, word_span key);

void dfa_add_arc(dfa_explorer *explorer, uint32_t low, uint32_t high, word_span target);
const dfa *dfa_explore(grammar_builder *b, word_span start, dfa_visitor *visit, void *context);
/* The same texts, with equal states merged unless that would take long. */
const dfa *dfa_minimal(grammar_builder *b, const dfa *d);

#define WORDS(...)                                                                                 \
    ((word_span){(const uint32_t[]){__VA_ARGS__},                                                  \
                 sizeof((const uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t)})
