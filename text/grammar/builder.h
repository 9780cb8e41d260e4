/* The inside of a grammar_builder, shared by the compilers: memory, failure, sets and graphs.
 *
 * The first failure sticks. After it every call still returns something harmless, so callers test
 * builder_failed only to end their loops. Everything lasts until the builder is freed. */
#pragma once

#include "engine/decode/grammar/form.h"
#include "engine/decode/grammar/intern.h"
#include "text/grammar/compile.h"
#include "text/grammar/limits.h"

typedef struct dfa dfa;
typedef struct part part;

typedef struct {
    uint32_t source;
    form_edge edge;
} graph_edge;

typedef struct {
    VEC(graph_edge) edges;
    uint32_t n_states;
} graph;

struct grammar_builder {
    diag failure;
    size_t work;
    VEC(void *) blocks;
    char *room; /* in the newest block */
    size_t room_bytes;
    intern_table memo_keys, set_keys;
    VEC(struct memo *) memos;
    VEC(const part *) parts;
    form form; /* its sets and rules; states and edges come from `graph` at the end */
    graph graph;
    char_range reserved; /* by grammar_reserve; all zeros for none */

    bool recovers;             /* whether builder_recover may be called */
    bool provisional;          /* its grammar is not to be used, and will not be encoded */
    VEC(struct memo *) unsure; /* those whose answers a failure may have spoilt */
};

void builder_fail(grammar_builder *b, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static inline bool builder_failed(const grammar_builder *b)
{
    return b->failure.code != OK;
}

/* Whether it has met a limit on the whole grammar, so that nothing more can be built. */
bool builder_exhausted(const grammar_builder *b);
/* Forgets a failure, and all that was worked out after it, so that other faults can be found. */
void builder_recover(grammar_builder *b);

/* OK, or the failure, copied to `err`. */
status builder_status(const grammar_builder *b, diag *err);
/* Charges steps of about 20 ns, or 4 bytes. False once the builder has failed. */
bool builder_spend(grammar_builder *b, size_t work);

void *builder_alloc(grammar_builder *b, size_t bytes);               /* zeroed */
void *builder_copy(grammar_builder *b, const void *bytes, size_t n); /* with a NUL after them */
void *builder_grow(grammar_builder *b, void *items, size_t *capacity, size_t size);

/* vec_push, for a VEC in the builder's memory. Never push to a copy of one. */
#define list_push(b, v, ...)                                                                       \
    do {                                                                                           \
        __typeof__(*(v)->at) list_item = (__VA_ARGS__);                                            \
        if ((v)->n == (v)->capacity)                                                               \
            (v)->at = builder_grow(b, (v)->at, &(v)->capacity, sizeof list_item);                  \
        (v)->at[(v)->n++] = list_item;                                                             \
    } while (0)

/* A function's remembered answer, all zeros at first. */
typedef struct memo {
    const void *pointer;
    uint32_t number;
    bool known;
} memo;

enum { MEMO_KEYS = 5 };
typedef struct {
    uintptr_t at[MEMO_KEYS];
} memo_key;

memo *builder_memo(grammar_builder *b, memo_key key);
/* The calling function's memo for these numbers (pointers cast to uintptr_t). */
#define MEMO(b, ...) builder_memo(b, (memo_key){{(uintptr_t)__func__, __VA_ARGS__}})

/* Sets of characters. */

typedef VEC(char_range) range_list;

void ranges_add(range_list *list, uint32_t low, uint32_t high);
void ranges_invert(range_list *list);
/* The set of these ranges, in any order, without surrogates or reserved characters. Frees the list.
 */
uint32_t builder_set(grammar_builder *b, range_list *list);
uint32_t builder_range(grammar_builder *b, uint32_t low, uint32_t high);
uint32_t builder_reserved(grammar_builder *b, uint32_t c); /* the set of that one */

/* Graphs. */

uint32_t graph_state(graph *g);
void graph_add(grammar_builder *b, graph *g, uint32_t source, form_edge edge);
/* Makes the graph the states and edges of `f`. */
void graph_to_form(const graph *g, form *f);

/* A rule of the builder's own graph: paths from `start` to `end`. */
typedef struct {
    uint32_t id, start, end;
} rule;

rule builder_rule(grammar_builder *b, uint32_t limit);
rule builder_rule_at(const grammar_builder *b, uint32_t id);

/* States and uncounted edges of that graph. */
uint32_t builder_state(grammar_builder *b);
void builder_skip(grammar_builder *b, uint32_t from, uint32_t to);
void builder_char(grammar_builder *b, uint32_t from, uint32_t c, uint32_t to);
void builder_call(grammar_builder *b, uint32_t from, uint32_t callee, uint32_t to);

/* Appends the stored form of the rule `root`. */
status builder_encode(grammar_builder *b, uint32_t root, buf *out, diag *err);
