#include "engine/schedule/kv.h"

#include "engine/schedule/page_pool.h"

enum { BUCKETS_PER_PAGE = 16 };

struct kv_cache {
    forward *forward;
    page_pool *pool;
    prefix_cache *prefixes;
    bool poison;
};

kv_cache *kv_new(forward *f, int32_t n_pages, int32_t most_idle, bool poison)
{
    kv_cache *kv = mem_new(1, sizeof *kv);
    *kv = (kv_cache){f, page_pool_new(n_pages, most_idle),
                     prefix_cache_new(n_pages, (size_t)n_pages * BUCKETS_PER_PAGE), poison};
    return kv;
}

void kv_free(kv_cache *kv)
{
    if (!kv)
        return;
    page_pool_free(kv->pool);
    prefix_cache_free(kv->prefixes);
    free(kv);
}

int32_t kv_available(const kv_cache *kv)
{
    return page_pool_available(kv->pool);
}

static page_place place_after(const kv_lease *lease, const cache_scope *scope, size_t n_pages)
{
    return (page_place){scope, n_pages ? lease->pages.at[n_pages - 1] : -1,
                        (int32_t)n_pages * PAGE_TOKENS};
}

/* Adds a page of the lease's own: a copy of `source`, unless that is -1. */
static void add_page(kv_cache *kv, kv_lease *lease, int32_t source)
{
    int32_t page = page_pool_take(kv->pool);
    prefix_cache_forget(kv->prefixes, page);
    if (source < 0 && kv->poison)
        forward_poison_page(kv->forward, page);
    else if (source >= 0 && source != page)
        forward_copy_page(kv->forward, page, source);
    vec_push(&lease->pages, page);
}

static int32_t pages_short(const kv_lease *lease, int32_t positions)
{
    return CEIL_DIV(positions, PAGE_TOKENS) - (int32_t)lease->pages.n;
}

bool kv_extend(kv_cache *kv, kv_lease *lease, int32_t positions)
{
    if (pages_short(lease, positions) > kv_available(kv))
        return false;
    while (pages_short(lease, positions) > 0)
        add_page(kv, lease, -1);
    return true;
}

int32_t kv_acquire(kv_cache *kv, kv_lease *lease, const kv_request *wanted)
{
    /* Full pages are shared. A last, partial one is copied, since its owner writes on. */
    int32_t page = -1, found;
    while ((found = prefix_cache_find(
                kv->prefixes, place_after(lease, wanted->scope, lease->pages.n),
                wanted->tokens + lease->n_published,
                MIN(wanted->reusable - lease->n_published, PAGE_TOKENS), &page)) == PAGE_TOKENS) {
        page_pool_hold(kv->pool, page);
        vec_push(&lease->pages, page);
        lease->n_published += PAGE_TOKENS;
    }
    if (pages_short(lease, wanted->positions) + wanted->spare > kv_available(kv)) {
        kv_release(kv, lease);
        return -1;
    }
    if (found)
        add_page(kv, lease, page);
    kv_extend(kv, lease, wanted->positions);
    return lease->n_published + found;
}

void kv_publish(kv_cache *kv, kv_lease *lease, const cache_scope *scope, const int32_t *tokens,
                int32_t n)
{
    while (lease->n_published < n) {
        int32_t index = lease->n_published / PAGE_TOKENS, start = index * PAGE_TOKENS;
        lease->n_published = MIN(n, start + PAGE_TOKENS);
        prefix_cache_record(kv->prefixes, lease->pages.at[index],
                            place_after(lease, scope, (size_t)index), tokens + start,
                            lease->n_published - start);
    }
}

double kv_weight(const kv_cache *kv, const kv_lease *lease)
{
    double pages = 0;
    for (size_t i = 0; i < lease->pages.n; i++)
        pages += 1.0 / page_pool_holders(kv->pool, lease->pages.at[i]);
    return pages;
}

/* From the end, so that a page is evicted before the ones that lead to it. */
void kv_release(kv_cache *kv, kv_lease *lease)
{
    while (lease->pages.n) {
        int32_t page = lease->pages.at[--lease->pages.n];
        page_pool_release(kv->pool, page, prefix_cache_has(kv->prefixes, page));
    }
    vec_free(&lease->pages);
    lease->n_published = 0;
}
