/* Arithmetic profiles, as data. docs/arithmetic.md defines them. A released row never changes. */
#pragma once

#include <stddef.h>

#include "base/dtype.h"

typedef struct profile {
    const char *name;
    /* The tensor-core step: products in a block, bits kept below the largest exponent, and that
     * exponent's floor. With no block, products are IEEE fused multiply-adds. */
    int block, kept_bits, floor;
    dtype cache_type; /* keys and values */
    float limit;      /* queries, keys and values saturate at this magnitude */
} profile;

extern const profile profiles[];
extern const size_t n_profiles;

/* NULL if there is none of that name. */
const profile *profile_named(const char *name);
