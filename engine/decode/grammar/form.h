/* The one grammar form, which every compiler writes and a job stores (docs/spec/grammar.md).
 *
 * A grammar is a list of rules, and its language is that of rule 0, as UTF-8. A rule is an
 * automaton whose edges read nothing, read one character of a set, or call a rule. A rule matches
 * what is read along any path from its start to an accepting state that takes no more counted
 * edges than the rule's limit.
 *
 * Version 1 is frozen. Every number is unsigned LEB128, below 2^32:
 *
 *   grammar = "VBG" version  n_sets set...  n_rules rule...
 *   set     = n_ranges (gap width)...   low = the last high + 1 (or 0) + gap; high = low + width
 *   rule    = (limit + 1, or 0 for none)  n_states state...        the first state is the start
 *   state   = (2 n_edges + accepts)  edge...
 *   edge    = (8 label + 2 kind + counted)  target                 a state of the same rule */
#pragma once

#include <stdint.h>

#include "base/buf.h"
#include "base/diag.h"
#include "base/mem.h"

enum {
    FORM_VERSION = 1,
    FORM_MAX_BYTES = 8 << 20,
    FORM_MAX_STATES = 1 << 20,
    FORM_MAX_EDGES = 1 << 21,
    FORM_MAX_LIMIT = 1 << 30,
};

enum { LAST_CHAR = 0x10ffff, FIRST_SURROGATE = 0xd800, LAST_SURROGATE = 0xdfff };

#define FORM_UNLIMITED UINT32_MAX
#define FORM_NEVER UINT32_MAX

typedef struct {
    uint32_t low, high;
} char_range;

/* Bit c stands for the ASCII character c. */
typedef unsigned __int128 ascii_bits;

/* Rising ranges that do not overlap and hold no surrogate. */
typedef struct {
    ascii_bits ascii;
    uint32_t first, n;
} form_set;

typedef enum { EDGE_EMPTY, EDGE_CHAR, EDGE_CALL } edge_kind;

typedef struct {
    uint32_t target;
    uint32_t label; /* a set, a rule, or 0 */
    uint8_t kind;
    bool counted;
} form_edge;

typedef struct {
    uint32_t first, n; /* its edges */
    uint32_t rule;
    uint32_t need; /* the fewest counted edges to acceptance, or FORM_NEVER */
    bool accepts;
} form_state;

typedef struct {
    uint32_t start, limit;
} form_rule;

/* All zeros is empty. */
typedef struct {
    VEC(char_range) ranges;
    VEC(form_set) sets;
    VEC(form_rule) rules;
    VEC(form_state) states;
    VEC(form_edge) edges;
} form;

void form_free(form *f); /* the contents */

/* Adds the next set. */
void form_add_set(form *f, const char_range *ranges, size_t n);
/* The first range of `set` that ends at or after `c`, or NULL. */
const char_range *form_find(const form *f, uint32_t set, uint32_t c);

/* Fills in each state's `need`. False if that takes far more work than any compiler's output. */
bool form_measure(form *f);
/* Whether a measured rule matches anything. */
bool form_rule_matches(const form *f, uint32_t rule);

/* Appends a measured grammar whose `root` matches something, as rule 0, without the parts that
 * cannot be reached or cannot end. */
void form_encode(const form *f, uint32_t root, buf *out);
/* Reads and measures untrusted bytes. On failure `f` is left empty. */
status form_decode(span bytes, form *f, diag *err);
