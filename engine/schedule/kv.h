/* The KV cache as the scheduler sees it: the pages that each sequence holds. */
#pragma once

#include "base/mem.h"
#include "engine/forward/forward.h"
#include "engine/schedule/prefix_cache.h"

typedef struct kv_cache kv_cache;

/* All zeros holds nothing. */
typedef struct {
    VEC(int32_t) pages;
    int32_t n_published; /* the positions that other sequences may start from */
} kv_lease;

/* `f` has reserved the pages. With `poison`, each is filled with NaN as it is handed out. */
kv_cache *kv_new(forward *f, int32_t n_pages, int32_t most_idle, bool poison);
void kv_free(kv_cache *kv);
int32_t kv_available(const kv_cache *kv);

typedef struct {
    const cache_scope *scope;
    const int32_t *tokens;
    int32_t reusable;  /* at most this many of them may come from the cache */
    int32_t positions; /* to hold pages for; more than `reusable` */
    int32_t spare;     /* pages that must remain available */
} kv_request;

/* Fills an empty lease, and returns how many positions are computed already. If there are too few
 * pages, it returns -1 and leaves the lease empty. */
int32_t kv_acquire(kv_cache *kv, kv_lease *lease, const kv_request *wanted);

/* Makes room for `positions`, or returns false and changes nothing. */
bool kv_extend(kv_cache *kv, kv_lease *lease, int32_t positions);

/* Offers the first n positions to other sequences. They must be final, and free of faults. */
void kv_publish(kv_cache *kv, kv_lease *lease, const cache_scope *scope, const int32_t *tokens,
                int32_t n);

/* The lease's pages, where one that n leases hold counts as 1/n. */
double kv_weight(const kv_cache *kv, const kv_lease *lease);

void kv_release(kv_cache *kv, kv_lease *lease);
