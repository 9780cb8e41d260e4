/* Many arrays in one allocation. Lay them out twice: once on an empty block, which only measures,
 * and again after `base` has been allocated. */
#pragma once

#include <stddef.h>

#include "base/mem.h"

typedef struct {
    char *base;
    size_t size; /* as allocated */
    size_t used;
} block;

static inline void *block_take(block *b, size_t count, size_t size)
{
    size_t offset = b->used;
    b->used += ROUND_UP(count * size, 256);
    return b->base ? b->base + offset : NULL;
}

/* After measuring: fixes the size, starts again, and says where the allocation goes. */
static inline void **block_seal(block *b)
{
    b->size = b->used;
    b->used = 0;
    return (void **)&b->base;
}
