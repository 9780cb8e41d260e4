/* The tensor-core step, as scalar C: the definition for every tensor profile. */
#pragma once

#include <stdint.h>

#include "kernels_invariant/profile.h"

/* What a block's products stay below, in units of a term's last bit. Only c can carry past it. */
static inline int64_t tensor_sum_bound(const profile *p)
{
    return (int64_t)4 * p->block << p->kept_bits;
}

/* c + the sum of a[i] b[i] over one block of n <= p->block pairs of bf16 bits. */
float tensor_step(const profile *p, const uint16_t *a, const uint16_t *b, int n, float c);

/* One step for each block of the n pairs, in rising order, starting from c. */
float tensor_chain(const profile *p, const uint16_t *a, const uint16_t *b, size_t n, float c);
