#include "engine/schedule/page_pool.h"

#include <assert.h>
#include <sys/queue.h>

#include "base/mem.h"

typedef struct page_entry {
    int32_t holders;
    TAILQ_ENTRY(page_entry) link;
} page_entry;

struct page_pool {
    int32_t n_pages, n_touched, n_idle, most_idle;
    VEC(int32_t) free;
    TAILQ_HEAD(, page_entry) idle; /* the oldest first */
    page_entry *pages;
};

page_pool *page_pool_new(int32_t n_pages, int32_t most_idle)
{
    page_pool *p = mem_new(1, sizeof *p);
    p->n_pages = n_pages;
    p->most_idle = most_idle;
    p->pages = mem_new((size_t)n_pages, sizeof *p->pages);
    TAILQ_INIT(&p->idle);
    return p;
}

void page_pool_free(page_pool *p)
{
    if (!p)
        return;
    vec_free(&p->free);
    free(p->pages);
    free(p);
}

int32_t page_pool_available(const page_pool *p)
{
    return (int32_t)p->free.n + p->n_idle + p->n_pages - p->n_touched;
}

int32_t page_pool_idle(const page_pool *p)
{
    return p->n_idle;
}

int32_t page_pool_touched(const page_pool *p)
{
    return p->n_touched;
}

int32_t page_pool_holders(const page_pool *p, int32_t page)
{
    return p->pages[page].holders;
}

void page_pool_hold(page_pool *p, int32_t page)
{
    page_entry *entry = &p->pages[page];
    if (entry->holders++)
        return;
    TAILQ_REMOVE(&p->idle, entry, link);
    p->n_idle--;
}

static int32_t hold_oldest(page_pool *p)
{
    int32_t oldest = (int32_t)(TAILQ_FIRST(&p->idle) - p->pages);
    page_pool_hold(p, oldest);
    return oldest;
}

int32_t page_pool_take(page_pool *p)
{
    assert(page_pool_available(p) > 0);
    if (!p->free.n && (p->n_idle > p->most_idle || p->n_touched == p->n_pages))
        return hold_oldest(p);
    int32_t page = p->free.n ? p->free.at[--p->free.n] : p->n_touched++;
    p->pages[page].holders = 1;
    return page;
}

void page_pool_release(page_pool *p, int32_t page, bool keep)
{
    page_entry *entry = &p->pages[page];
    assert(entry->holders > 0);
    if (--entry->holders)
        return;
    if (!keep) {
        vec_push(&p->free, page);
        return;
    }
    TAILQ_INSERT_TAIL(&p->idle, entry, link);
    p->n_idle++;
}

int32_t page_pool_shed(page_pool *p)
{
    if (p->n_idle <= p->most_idle)
        return -1;
    int32_t oldest = hold_oldest(p);
    page_pool_release(p, oldest, false);
    return oldest;
}
