/* Slices of a panel and of a row, in the forms that tensor_product.c multiplies. Its first comment
 * gives the reasons for the nudge, the heights and the slack. */
#pragma once

#include "kernels_invariant/cpu/panel.h"

enum {
    RUN = 8,           /* of k. A block is one run or two. */
    QUARTER = 2 * RUN, /* a word of bytes has one from the same place in each quarter */
    SLICE = 4 * QUARTER,
    PANEL_VECTORS = PANEL / LANES,
    STEP_VECTORS = LANES == 8 ? 1 : 2, /* that a step takes at once; AVX2 has half the registers */
    FEWEST_ROWS = 6,                   /* that repay the widening of a panel */

    /* Exponents, with the bias of binary32. A height is how far one is above the least, or 0. */
    GREATEST_FACTOR = 127 + 23,
    LEAST_FACTOR = GREATEST_FACTOR - 127,
    /* What a double has above those 8 bits of its exponent. So the values are scaled. */
    ROW_BIAS = 0x700,
    PANEL_BIAS = 0x100,
};

typedef struct {
    vd values[PANEL_VECTORS / STEP_VECTORS][SLICE][2 * STEP_VECTORS];
    vb heights[QUARTER][PANEL_VECTORS];
    vu signs[QUARTER / 4][PANEL_VECTORS]; /* four inputs' in each byte */
    bool has_slack;
} wide_panel;

struct row_slice {
    _Alignas(64) double values[SLICE];          /* by place_of */
    float heights[QUARTER], signs[QUARTER / 4]; /* not numbers, but words as in a panel */
    bool small_enough, has_slack;
};

/* Where vjoin leaves element k. */
INLINE size_t place_of(size_t k)
{
    return k / LANES * LANES + k % 4 / 2 * (LANES / 2) + k % LANES / 4 * 2 + k % 2;
}

/* Returns whether its factors are small enough. */
#define widen_panel_slice SIMD_NAME(widen_panel_slice)
bool widen_panel_slice(const product *p, size_t first, wide_panel *to);

#define widen_row_slice SIMD_NAME(widen_row_slice)
void widen_row_slice(const float *a, row_slice *to);
