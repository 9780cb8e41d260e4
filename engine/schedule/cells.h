/* Hands out cells, in which recurrent blocks keep a sequence's state. A cell that nobody holds may
 * be a snapshot: the state at some position, from which any sequence with those tokens can start.
 * Snapshots give way to sequences, and to newer ones, the least recently used first. */
#pragma once

#include "engine/forward/forward.h"
#include "engine/schedule/prefix_cache.h"

typedef struct cell_pool cell_pool;

/* A sequence's first n tokens, and its pages, of which the full ones among those are recorded. */
typedef struct {
    const cache_scope *scope;
    const int32_t *tokens, *pages;
    int32_t n;
} cached_prefix;

/* `f` has reserved the cells. Borrows `prefixes`. */
cell_pool *cell_pool_new(forward *f, const prefix_cache *prefixes, int32_t n_cells,
                         int32_t most_snapshots, bool poison);
void cell_pool_free(cell_pool *p);
int32_t cell_pool_snapshots(const cell_pool *p);

/* The position of the deepest snapshot within the prefix, or 0. */
int32_t cell_deepest(cell_pool *p, cached_prefix matched);

/* A cell with the state after `start`, which is empty or has a snapshot. Some cell must be unheld.
 */
int32_t cell_take(cell_pool *p, cached_prefix start);

/* Each is for a held cell whose state is that after `settled`. The first keeps a copy as a
 * snapshot, if there is room. The second lets go, and keeps the cell itself unless settled.n is 0.
 */
void cell_snapshot(cell_pool *p, int32_t cell, cached_prefix settled);
void cell_release(cell_pool *p, int32_t cell, cached_prefix settled);
