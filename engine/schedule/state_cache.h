/* What blocks remember of a sequence's earlier positions, as the scheduler leases it: pages, and a
 * cell if some block is recurrent. The scheduler never assumes from where a sequence can go on, or
 * how far: the calls here tell it.
 *
 * Pages can be cut at any position, but a cell cannot. Its state is *settled* up to some position,
 * and only the few rows after that can be taken back. So another sequence can start only where a
 * snapshot was kept. A lease has *marks*, at which one is worth its copy.
 *
 * Sliding blocks forget what lies behind their window, so another sequence can start only where
 * the window before is still there. Those before the marks, and before a lease's end, are kept. */
#pragma once

#include "base/mem.h"
#include "engine/schedule/cells.h"

typedef struct state_cache state_cache;

enum { MARK_SYSTEM, MARK_FORK, MARK_TAIL, MARKS };

/* All zeros holds nothing. */
typedef struct {
    VEC(int32_t) pages;
    int32_t n_published;                /* the positions that other sequences may start from */
    int32_t first_sliding, end_sliding; /* it holds the companions of those of `pages` */

    bool has_cell;
    int32_t cell, settled; /* the latter once the planned rows have run */
    int32_t marks[MARKS];  /* 0 for none */
    int32_t last_snapshot; /* its position, whether it was taken or started from */
    bool at_mark;          /* `settled` is a mark, whose snapshot is still to be taken */
    bool shares;           /* as in the request */
} state_lease;

typedef struct {
    int32_t n_pages, most_idle_pages;
    int32_t n_sliding, most_idle_sliding; /* none, where `f` has no window */
    int32_t n_cells, most_snapshots, lag; /* no cells, where no block is recurrent */
    bool poison; /* pages and cells are filled with NaN as they are handed out */
} state_sizes;

/* `f` has reserved the pages and the cells. */
state_cache *state_cache_new(forward *f, const state_sizes *sizes);
void state_cache_free(state_cache *cache);
int32_t state_pages_available(const state_cache *cache);
int32_t state_snapshots(const state_cache *cache);

typedef struct {
    int32_t in_use, touched;
} sliding_usage;

sliding_usage state_sliding_usage(const state_cache *cache);

typedef struct {
    const cache_scope *scope;
    const int32_t *tokens;
    int32_t reusable;  /* at most this many of them may come from the cache */
    int32_t positions; /* to hold pages for; more than `reusable` */
    int32_t spare;     /* pages that must remain available */
    int32_t owed;      /* and sliding ones besides, which other leases are owed */
    bool shares;       /* its rows will be published */
    /* Where other prompts may leave it: after the system's message, and near its end. 0 if not. */
    int32_t system_end, tail;
} state_request;

/* Fills an empty lease, and returns the position from which rows must run. If there are too few
 * pages, it returns -1 and leaves the lease empty. Fewer leases than cells may be held. */
int32_t state_acquire(state_cache *cache, state_lease *lease, const state_request *wanted);

/* The next position at which a snapshot will be taken, or INT32_MAX. */
int32_t state_next_mark(const state_cache *cache, const state_lease *lease);

/* How far the next rows may go, if those from `certain` on may have to be taken back. */
int32_t state_reach(const state_cache *cache, const state_lease *lease, int32_t certain);

/* Notes that these rows, within that reach, are planned. The lease has a cell. While it is then
 * `at_mark`, they must be committed before more are planned. */
cell_run state_advance(const state_cache *cache, state_lease *lease, row_span rows,
                       int32_t certain);

/* Whether the rows from `position` on, which are not published, can be taken back. If not, the
 * lease is of no more use. */
bool state_can_rewind(const state_lease *lease, int32_t position);

/* Makes room for `positions`, or returns false and changes nothing. */
bool state_extend(state_cache *cache, state_lease *lease, int32_t positions);

/* Sliding pages are taken as a prompt goes by. Makes room for as many of the n rows from `first` as
 * it can, and returns how many. They lie within what was acquired or extended. */
int32_t state_room_for(state_cache *cache, state_lease *lease, int32_t first, int32_t n);

/* The sliding pages that it has yet to gain, for its window to pass over all that it acquired. */
int32_t state_sliding_owed(const state_cache *cache, const state_lease *lease);

/* Adds rows' slots to the step, and the pages up to their end. `rows.first_page` is its count. */
void state_place_rows(const state_cache *cache, const state_lease *lease, row_span rows, step *st);

/* Offers the first n positions to other sequences, if it shares, and gives up what later rows will
 * not see. They must be final, and free of faults. */
void state_publish(state_cache *cache, state_lease *lease, const cache_scope *scope,
                   const int32_t *tokens, int32_t n);

/* The lease's pages, where one that n leases hold counts as 1/n. If it has or is owed a larger part
 * of the sliding pages, it weighs that part of the ordinary ones. */
double state_weight(const state_cache *cache, const state_lease *lease);
/* The weight of a lease of so many positions that shares none. */
int32_t state_weight_for(const state_cache *cache, int32_t positions);

/* `scope` and `tokens` are those that were published. */
void state_release(state_cache *cache, state_lease *lease, const cache_scope *scope,
                   const int32_t *tokens);
