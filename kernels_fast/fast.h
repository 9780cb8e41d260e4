/* The fast kernels: entries that replace some of a table's, and keep its layouts. They add in
 * whatever order suits the step, so their results depend on load. They add no noise: the same step
 * on the same machine gives the same bits. docs/reference/fast-mode.md states their tolerances. */
#pragma once

#include "kernels_invariant/table.h"

/* Bit i of a mask is fast_operations[i]. */
enum {
    FAST_MATMUL = 1 << 0,
    FAST_ATTENTION = 1 << 1,
    FAST_OPERATIONS = 2,
    FAST_ALL = (1 << FAST_OPERATIONS) - 1,
};

static const char *const fast_operations[FAST_OPERATIONS] = {"matmul", "attention"};

typedef struct {
    const kernel_set *invariant;
    /* Replaces those operations in a table that `invariant` has just opened. `*table` may change,
     * and is the caller's to close whether or not this succeeds. */
    status (*take_over)(unsigned operations, kernel_table **table, diag *err);
} fast_set;

/* A build has those of its own architecture, and the last two if it defines VERBATIM_CUDA. */
extern const fast_set avx2_fast_set, avx512_fast_set, neon_fast_set, cuda_mma_fast_set,
    cuda_fast_set;
