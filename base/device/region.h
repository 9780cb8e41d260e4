/* Many arrays in one allocation. Lay them out twice: once on an empty region, which only measures,
 * and again after `base` has been allocated. */
#pragma once

#include <stddef.h>

#include "base/mem.h"

typedef struct {
    char *base;
    size_t size; /* as allocated */
    size_t used;
} region;

static inline void *region_take(region *r, size_t count, size_t size)
{
    size_t offset = r->used;
    r->used += ROUND_UP(count * size, 256);
    return r->base ? r->base + offset : NULL;
}

/* After measuring: fixes the size, starts again, and says where the allocation goes. */
static inline void **region_seal(region *r)
{
    r->size = r->used;
    r->used = 0;
    return (void **)&r->base;
}
