/* The rows of one sweep. A *strand* is a sequence's rows. It has rows of its own only from the
 * first page that no earlier strand has, so a common beginning is computed once. */
#pragma once

#include "base/mem.h"
#include "engine/forward/forward.h"
#include "engine/schedule/prefix_cache.h"

typedef struct {
    VEC(int32_t) pages;
    int32_t start, end; /* the positions of its own rows; the first starts a page */
    int32_t first_row;
    bool is_whole;
} strand;

typedef struct {
    int32_t token, position, adapter;
    bool is_second; /* its part */
    bool is_drawn;  /* from, by some strand */
    bool is_flagged;
} sweep_row;

typedef struct {
    int32_t first_row;
    bool forks; /* another strand goes on from its end */
} sweep_page;

/* All zeros is empty. Callers read the lists, and change only a row's flag. */
typedef struct {
    VEC(strand) strands;
    VEC(sweep_row) rows;
    VEC(sweep_page) pages;
    int32_t most_pages;
    prefix_cache *prefixes;
} strand_set;

void strands_open(strand_set *set, int32_t most_pages);
void strands_close(strand_set *set);

/* A sequence's first n tokens. */
typedef struct {
    const cache_scope *scope;
    const int32_t *tokens;
    int32_t n;
    row_range drawn;  /* the positions that the head takes */
    int32_t n_second; /* the last so many are of the second part */
    bool is_whole;    /* it shares no rows, and no step takes only some of them */
    int32_t adapter;  /* as a step has it */
} strand_request;

/* The rows of its own that it would have. */
int32_t strands_new_rows(const strand_set *set, const strand_request *wanted);
/* Its pages must be within `most_pages`. Returns its number. */
int32_t strands_add(strand_set *set, const strand_request *wanted);

/* After the last: frees what only adding needs. */
void strands_seal(strand_set *set);

int32_t strands_row(const strand_set *set, int32_t number, int32_t position);

/* Puts rows from `first` on in an empty step, with their spans, as far as the limits allow. With
 * `cells` each span has a run, in the cell of its strand's number, and the step ends at a fork. */
void strands_fill_step(const strand_set *set, int32_t first, const step_limits *limits, bool cells,
                       step *s);

/* After such a step with cells: if it ended at a fork, the strands from there get copies. */
void strands_hand_on(const strand_set *set, const step *last, forward *f);
