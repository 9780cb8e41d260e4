/* Hands out the pages of blocks whose attention slides. Each is the *companion* of an ordinary
 * page, with the same positions, so the prefix cache knows it by that one. A sequence holds
 * companions only from the start of its window to the end of its planned rows. One that nobody
 * holds is free, unless some holder asked to keep it. */
#pragma once

#include "engine/forward/forward.h"

typedef struct sliding_pool sliding_pool;

/* `f` has reserved `n_sliding` of them, for `n_pages` ordinary pages. */
sliding_pool *sliding_pool_new(forward *f, int32_t n_pages, int32_t n_sliding, int32_t most_idle,
                               bool poison);
void sliding_pool_free(sliding_pool *p);

int32_t sliding_available(const sliding_pool *p);
/* How many have ever been used, which is what they cost on a CPU. */
int32_t sliding_touched(const sliding_pool *p);

/* The most that one row sees. */
int32_t sliding_span(int32_t window);

/* The rest take ordinary pages. This gives the companion, or -1. */
int32_t sliding_companion(const sliding_pool *p, int32_t page);
int32_t sliding_holders(const sliding_pool *p, int32_t page);

/* Gives it a companion, held once: a copy of the sliding page `source`, unless that is -1. */
void sliding_take(sliding_pool *p, int32_t page, int32_t source);
void sliding_hold(sliding_pool *p, int32_t page);
void sliding_release(sliding_pool *p, int32_t page, bool keep);
/* For a page that is about to be used anew. */
void sliding_forget(sliding_pool *p, int32_t page);
