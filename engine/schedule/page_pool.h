/* Hands out the numbers of KV pages, or of cells; those themselves live on the device. A page is
 * held by one or more sequences, or idle (kept for the prefix cache until it is needed), or free.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct page_pool page_pool;

/* Past `most_idle` idle pages, the oldest is reused before one that was never touched: on a CPU,
 * an untouched page costs no memory. */
page_pool *page_pool_new(int32_t n_pages, int32_t most_idle);
void page_pool_free(page_pool *p);

/* The pages that nobody holds. */
int32_t page_pool_available(const page_pool *p);

int32_t page_pool_idle(const page_pool *p);
int32_t page_pool_touched(const page_pool *p); /* those that were ever handed out */
int32_t page_pool_holders(const page_pool *p, int32_t page);

/* One of those, now held once. Whatever it held before is lost. */
int32_t page_pool_take(page_pool *p);
/* Holds a page that is held or idle. */
void page_pool_hold(page_pool *p, int32_t page);
/* When the last holder lets go, the page becomes idle if `keep`, and else free. */
void page_pool_release(page_pool *p, int32_t page, bool keep);
/* If more than `most_idle` are idle, frees the oldest and returns it; and else -1. */
int32_t page_pool_shed(page_pool *p);
