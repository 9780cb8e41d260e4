#include "engine/schedule/prefix_cache.h"

#include <xxhash.h>

#include "base/mem.h"
#include "kernels_invariant/table.h"

/* A history names all the tokens up to the end of a full page. Numbers are never reused, and two
 * pages share one only after their own tokens and their parents' histories compared equal. */
typedef struct {
    cache_scope scope;
    uint64_t parent, history;
    uint64_t hash; /* of the place and the n tokens */
    int32_t n, tokens[PAGE_TOKENS];
} page_record;

/* Each recorded slot is in the bucket of its page's tokens up to itself. The buckets are lists,
 * whose heads follow the slots in `links`. */
typedef struct {
    uint32_t next, previous; /* 1 + an index, or 0 */
} slot_link;

struct prefix_cache {
    page_record *pages;
    slot_link *links;
    size_t n_slots, n_buckets;
    uint64_t histories;
};

static cache_fence fence_before(const cache_scope *scope, int32_t n)
{
    return scope->fence.tag && scope->fence.position < n ? scope->fence : (cache_fence){0};
}

bool scopes_share(const cache_scope *a, const cache_scope *b, int32_t n)
{
    cache_fence x = fence_before(a, n), y = fence_before(b, n);
    return digest_equal(a->name, b->name) && digest_equal(a->adapter, b->adapter) &&
           x.tag == y.tag && x.position == y.position;
}

prefix_cache *prefix_cache_new(int32_t n_pages, size_t n_buckets)
{
    prefix_cache *c = mem_new(1, sizeof *c);
    c->n_slots = (size_t)n_pages * PAGE_TOKENS;
    c->n_buckets = n_buckets;
    c->pages = mem_new((size_t)n_pages, sizeof *c->pages);
    c->links = mem_new(c->n_slots + n_buckets, sizeof *c->links);
    return c;
}

void prefix_cache_free(prefix_cache *c)
{
    if (!c)
        return;
    free(c->pages);
    free(c->links);
    free(c);
}

uint64_t prefix_cache_history(const prefix_cache *c, int32_t page)
{
    return page < 0 ? 0 : c->pages[page].history;
}

static uint64_t place_hash(const prefix_cache *c, page_place place)
{
    digest both[] = {place.scope->name, place.scope->adapter};
    return XXH64(both, sizeof both, prefix_cache_history(c, place.before));
}

/* With the token in slot i of the page. */
static uint64_t extend_hash(uint64_t hash, page_place place, int32_t i, int32_t token)
{
    return XXH64(&token, sizeof token, hash + fence_before(place.scope, place.start + i + 1).tag);
}

static size_t head_of(const prefix_cache *c, uint64_t hash)
{
    return c->n_slots + hash % c->n_buckets;
}

/* A page that starts with exactly these n tokens, whose hash is `hash`; or -1. */
static int32_t find_exactly(const prefix_cache *c, page_place place, const int32_t *tokens,
                            int32_t n, uint64_t hash)
{
    for (size_t at = c->links[head_of(c, hash)].next; at; at = c->links[at - 1].next) {
        const page_record *page = &c->pages[(at - 1) / PAGE_TOKENS];
        if ((at - 1) % PAGE_TOKENS == (size_t)n - 1 &&
            page->parent == prefix_cache_history(c, place.before) &&
            scopes_share(&page->scope, place.scope, place.start + n) &&
            memcmp(page->tokens, tokens, (size_t)n * sizeof *tokens) == 0)
            return (int32_t)(page - c->pages);
    }
    return -1;
}

int32_t prefix_cache_find(const prefix_cache *c, page_place place, const int32_t *tokens, int32_t n,
                          int32_t *page)
{
    uint64_t hashes[PAGE_TOKENS + 1] = {place_hash(c, place)};
    for (int32_t i = 0; i < n; i++)
        hashes[i + 1] = extend_hash(hashes[i], place, i, tokens[i]);
    while (n && (*page = find_exactly(c, place, tokens, n, hashes[n])) < 0)
        n--;
    return n;
}

static void link_slot(prefix_cache *c, size_t slot, size_t head)
{
    uint32_t next = c->links[head].next;
    c->links[slot] = (slot_link){.next = next, .previous = (uint32_t)head + 1};
    c->links[head].next = (uint32_t)slot + 1;
    if (next)
        c->links[next - 1].previous = (uint32_t)slot + 1;
}

void prefix_cache_record(prefix_cache *c, int32_t page, page_place place, const int32_t *tokens,
                         int32_t n)
{
    page_record *r = &c->pages[page];
    if (r->n == 0)
        *r = (page_record){.scope = *place.scope,
                           .parent = prefix_cache_history(c, place.before),
                           .hash = place_hash(c, place)};
    for (; r->n < n; r->n++) {
        r->tokens[r->n] = tokens[r->n];
        r->hash = extend_hash(r->hash, place, r->n, tokens[r->n]);
        if (r->n == PAGE_TOKENS - 1) {
            int32_t twin = find_exactly(c, place, tokens, PAGE_TOKENS, r->hash);
            r->history = twin < 0 ? ++c->histories : c->pages[twin].history;
        }
        link_slot(c, (size_t)page * PAGE_TOKENS + (size_t)r->n, head_of(c, r->hash));
    }
}

bool prefix_cache_has(const prefix_cache *c, int32_t page)
{
    return c->pages[page].n > 0;
}

void prefix_cache_forget(prefix_cache *c, int32_t page)
{
    for (page_record *r = &c->pages[page]; r->n;) {
        slot_link gone = c->links[(size_t)page * PAGE_TOKENS + (size_t)--r->n];
        c->links[gone.previous - 1].next = gone.next;
        if (gone.next)
            c->links[gone.next - 1].previous = gone.previous;
    }
}
