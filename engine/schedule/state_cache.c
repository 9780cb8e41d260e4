#include "engine/schedule/state_cache.h"

#include <assert.h>

#include "engine/schedule/page_pool.h"

enum { BUCKETS_PER_PAGE = 16 };

struct state_cache {
    forward *forward;
    page_pool *pool;
    prefix_cache *prefixes;
    bool poison;
};

state_cache *state_cache_new(forward *f, int32_t n_pages, int32_t most_idle, bool poison)
{
    state_cache *cache = mem_new(1, sizeof *cache);
    *cache = (state_cache){f, page_pool_new(n_pages, most_idle),
                           prefix_cache_new(n_pages, (size_t)n_pages * BUCKETS_PER_PAGE), poison};
    return cache;
}

void state_cache_free(state_cache *cache)
{
    if (!cache)
        return;
    page_pool_free(cache->pool);
    prefix_cache_free(cache->prefixes);
    free(cache);
}

int32_t state_pages_available(const state_cache *cache)
{
    return page_pool_available(cache->pool);
}

static page_place place_after(const state_lease *lease, const cache_scope *scope, size_t n_pages)
{
    return (page_place){scope, n_pages ? lease->pages.at[n_pages - 1] : -1,
                        (int32_t)n_pages * PAGE_TOKENS};
}

/* Adds a page of the lease's own: a copy of `source`, unless that is -1. */
static void add_page(state_cache *cache, state_lease *lease, int32_t source)
{
    int32_t page = page_pool_take(cache->pool);
    prefix_cache_forget(cache->prefixes, page);
    if (source < 0 && cache->poison)
        forward_poison_page(cache->forward, page);
    else if (source >= 0 && source != page)
        forward_copy_page(cache->forward, page, source);
    vec_push(&lease->pages, page);
}

static int32_t pages_short(const state_lease *lease, int32_t positions)
{
    return CEIL_DIV(positions, PAGE_TOKENS) - (int32_t)lease->pages.n;
}

bool state_extend(state_cache *cache, state_lease *lease, int32_t positions)
{
    if (pages_short(lease, positions) > state_pages_available(cache))
        return false;
    while (pages_short(lease, positions) > 0)
        add_page(cache, lease, -1);
    return true;
}

int32_t state_acquire(state_cache *cache, state_lease *lease, const state_request *wanted)
{
    /* Full pages are shared. A last, partial one is copied, since its owner writes on. */
    int32_t page = -1, found;
    while ((found = prefix_cache_find(
                cache->prefixes, place_after(lease, wanted->scope, lease->pages.n),
                wanted->tokens + lease->n_published,
                MIN(wanted->reusable - lease->n_published, PAGE_TOKENS), &page)) == PAGE_TOKENS) {
        page_pool_hold(cache->pool, page);
        vec_push(&lease->pages, page);
        lease->n_published += PAGE_TOKENS;
    }
    if (pages_short(lease, wanted->positions) + wanted->spare > state_pages_available(cache)) {
        state_release(cache, lease);
        return -1;
    }
    if (found)
        add_page(cache, lease, page);
    state_extend(cache, lease, wanted->positions);
    return lease->n_published + found;
}

/* Keys and values are kept for each position, and the next rows overwrite them. */
int32_t state_rewind(state_cache *cache, state_lease *lease, int32_t position)
{
    (void)cache;
    assert(position >= lease->n_published);
    return position;
}

void state_publish(state_cache *cache, state_lease *lease, const cache_scope *scope,
                   const int32_t *tokens, int32_t n)
{
    while (lease->n_published < n) {
        int32_t index = lease->n_published / PAGE_TOKENS, start = index * PAGE_TOKENS;
        lease->n_published = MIN(n, start + PAGE_TOKENS);
        prefix_cache_record(cache->prefixes, lease->pages.at[index],
                            place_after(lease, scope, (size_t)index), tokens + start,
                            lease->n_published - start);
    }
}

double state_weight(const state_cache *cache, const state_lease *lease)
{
    double pages = 0;
    for (size_t i = 0; i < lease->pages.n; i++)
        pages += 1.0 / page_pool_holders(cache->pool, lease->pages.at[i]);
    return pages;
}

/* From the end, so that a page is evicted before the ones that lead to it. */
void state_release(state_cache *cache, state_lease *lease)
{
    while (lease->pages.n) {
        int32_t page = lease->pages.at[--lease->pages.n];
        page_pool_release(cache->pool, page, prefix_cache_has(cache->prefixes, page));
    }
    vec_free(&lease->pages);
    lease->n_published = 0;
}
