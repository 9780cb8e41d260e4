/* Arithmetic profiles, as data. docs/spec/arithmetic.md defines them. A released row never changes.
 */
#pragma once

#include <stddef.h>

#include "base/dtype.h"

/* The rules of the tensor-core step that no recording from a GPU decides, and what each may be. */
enum { RULE_UNDERFLOW, RULE_SUBNORMALS, RULE_CARRY, CORNER_RULES };
enum { UNDERFLOW_POSITIVE, UNDERFLOW_SIGNED };
enum { SUBNORMALS_STORED, SUBNORMALS_NORMALISED, SUBNORMALS_FLUSHED };
enum { CARRY_KEPT, CARRY_LOST, CARRY_WRAPS, CARRY_SATURATES, MOST_ALTERNATIVES };

typedef struct {
    const char *name;
    int count;
    const char *alternatives[MOST_ALTERNATIVES];
} corner_rule;

extern const corner_rule corner_rules[CORNER_RULES];

typedef struct profile {
    const char *name;
    /* The tensor-core step: products in a block, bits kept below the largest exponent, and that
     * exponent's floor. With no block, products are IEEE fused multiply-adds. */
    int block, kept_bits, floor;
    dtype cache_type; /* keys and values */
    float limit;      /* queries, keys and values saturate at this magnitude */
    int corners[CORNER_RULES];
    int first_gpu, last_gpu; /* the compute capabilities that should reproduce it */
} profile;

extern const profile profiles[];
extern const size_t n_profiles;

/* NULL if there is none of that name. */
const profile *profile_named(const char *name);

/* The last row whose GPUs include that capability, which is 80 or more. */
const profile *profile_of_gpu(int capability);
