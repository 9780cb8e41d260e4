/* Positions in several stores, in a random order that follows from a seed.
 *
 * Every position is hit at random moments, at one rate, independently of the others, and the order
 * is that of the hits. A position's moments depend on the seed and its store's name alone, so a
 * store that grows keeps the order of the positions that it had. A position may come again. */
#pragma once

#include <stdbool.h>

#include "base/mem.h"
#include "base/random.h"

typedef struct {
    size_t store;
    int64_t after, size; /* its positions */
    int64_t last;        /* of the store's */
    rng random;
    double moment; /* of its next hit */
} lottery_drum;

/* All zeros is empty. The caller frees it, with vec_free. */
typedef VEC(lottery_drum) lottery;

/* Enters the positions from 1 to `last`. */
void lottery_add(lottery *l, uint64_t seed, const char *name, size_t store, int64_t last);

/* False once every position has almost surely come. */
bool lottery_next(lottery *l, size_t *store, int64_t *position);
