/* What blocks remember of a sequence's earlier positions, as the scheduler leases it. The scheduler
 * never assumes from where a sequence can go on: state_acquire and state_rewind tell it. */
#pragma once

#include "base/mem.h"
#include "engine/forward/forward.h"
#include "engine/schedule/prefix_cache.h"

typedef struct state_cache state_cache;

/* All zeros holds nothing. */
typedef struct {
    VEC(int32_t) pages;
    int32_t n_published; /* the positions that other sequences may start from */
} state_lease;

/* `f` has reserved the pages. With `poison`, each is filled with NaN as it is handed out. */
state_cache *state_cache_new(forward *f, int32_t n_pages, int32_t most_idle, bool poison);
void state_cache_free(state_cache *cache);
int32_t state_pages_available(const state_cache *cache);

typedef struct {
    const cache_scope *scope;
    const int32_t *tokens;
    int32_t reusable;  /* at most this many of them may come from the cache */
    int32_t positions; /* to hold pages for; more than `reusable` */
    int32_t spare;     /* pages that must remain available */
} state_request;

/* Fills an empty lease, and returns the position from which rows must run. If there are too few
 * pages, it returns -1 and leaves the lease empty. */
int32_t state_acquire(state_cache *cache, state_lease *lease, const state_request *wanted);

/* Takes back the rows from `position` on, which are not published. Returns the position from which
 * rows must run, which is no later. */
int32_t state_rewind(state_cache *cache, state_lease *lease, int32_t position);

/* Makes room for `positions`, or returns false and changes nothing. */
bool state_extend(state_cache *cache, state_lease *lease, int32_t positions);

/* Offers the first n positions to other sequences. They must be final, and free of faults. */
void state_publish(state_cache *cache, state_lease *lease, const cache_scope *scope,
                   const int32_t *tokens, int32_t n);

/* The lease's pages, where one that n leases hold counts as 1/n. */
double state_weight(const state_cache *cache, const state_lease *lease);

void state_release(state_cache *cache, state_lease *lease);
