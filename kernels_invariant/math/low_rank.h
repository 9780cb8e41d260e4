/* The factors of LoRA adapters, in the one layout that every table reads. */
#pragma once

#include "kernels_invariant/math/bits.h"

enum {
    NO_ADAPTER = -1,
    MAX_RANK = 512,
    MAX_STACKED = 3,  /* projections in one matrix */
    FACTOR_BAND = 16, /* outputs */
};

/* One adapter's A, of [rank][inputs], and B, of [outputs][rank], for one projection. */
typedef struct {
    int32_t rank; /* 0 if it leaves the projection alone */
    float scale;
    const void *a, *b;
} low_rank;

/* What all adapters add to the projections that one matrix stacks. */
typedef struct {
    int32_t inputs, outputs; /* the matrix's */
    int32_t n_adapters, n_projections;
    struct {
        int32_t first, outputs;
        int32_t rank; /* the highest; it is not 0 */
    } projections[MAX_STACKED];
    const low_rank *factors; /* [n_adapters][n_projections], on the device */
} adaptation;

/* A factor is [band of outputs][input][FACTOR_BAND], with zeros past its last output. Its values
 * are bf16 under a tensor profile, and otherwise binary32. */
MATH_FN size_t factor_index(int32_t inputs, int32_t output, int32_t input)
{
    return ((size_t)(output / FACTOR_BAND) * (size_t)inputs + (size_t)input) * FACTOR_BAND +
           (size_t)(output % FACTOR_BAND);
}

MATH_FN int32_t factor_bands(int32_t outputs)
{
    return (outputs + FACTOR_BAND - 1) / FACTOR_BAND;
}

MATH_FN size_t factor_values(int32_t outputs, int32_t inputs)
{
    return (size_t)factor_bands(outputs) * FACTOR_BAND * (size_t)inputs;
}
