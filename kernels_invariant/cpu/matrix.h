/* The parts of a matmul: where a packed matrix's panels lie, and one task's inputs and outputs. */
#pragma once

#include "kernels_invariant/cpu/entries.h"

enum {
    BLOCK_ROWS = 72,    /* in one task: their sums share L1 with the weights */
    PAGE_VALUES = 2048, /* of 16 bits, in the smallest page of memory */
};

static inline int32_t outputs_per_panel(const matrix *m)
{
    return m->gated ? HALF_PANEL : PANEL;
}

static inline int32_t panels_of(const matrix *m)
{
    return CEIL_DIV(m->outputs, outputs_per_panel(m));
}

/* In values: what one panel has in each plane, and a whole plane. */
static inline size_t panel_share(const matrix *m)
{
    return (size_t)CEIL_DIV(m->inputs, PLANES) * PANEL;
}

static inline size_t plane_size(const matrix *m)
{
    enum { STAGGER = 17 * PANEL }; /* or the streams would meet in one set of a cache */
    return ROUND_UP((size_t)panels_of(m) * panel_share(m), PAGE_VALUES) + STAGGER;
}

/* The product of some rows with the chunk of a panel that starts at input k, into `sums`. */
INLINE product chunk_product(const matmul_args *a, int32_t first_row, int32_t rows, int32_t panel,
                             int32_t k, float (*sums)[PANEL])
{
    enum { CACHED_INPUTS = 1 << 16 }; /* values that stay in L2 from one panel to the next */
    const matrix *m = a->weights;
    size_t row_bytes = PANEL * dtype_size(m->type);
    const char *weights = (const char *)m->packed + panel * panel_share(m) * dtype_size(m->type) +
                          k / PLANES * row_bytes;
    /* The fewer the passes over a chunk, the sooner what they prefetch is wanted. */
    int32_t k_ahead = rows <= WIDE_ROWS ? 32 : rows <= TILE_ROWS ? 128 : PRODUCT_CHUNK;
    int32_t next_k = k + PRODUCT_CHUNK < m->inputs ? k + PRODUCT_CHUNK : 0;
    const float *next_a = (const float *)a->in + operand_index(a->n_rows, first_row, next_k);
    return (product){.rows = rows,
                     .k = MIN(m->inputs - k, PRODUCT_CHUNK),
                     .a = (const float *)a->in + operand_index(a->n_rows, first_row, k),
                     .a_stride = PRODUCT_CHUNK,
                     .type = m->type,
                     .panel = weights,
                     .plane = plane_size(m) * dtype_size(m->type),
                     .c = sums[0],
                     .c_stride = PANEL,
                     .next = (const void *)((uintptr_t)weights + k_ahead / PLANES * row_bytes),
                     .next_a = (int64_t)rows * m->inputs > CACHED_INPUTS ? next_a : NULL};
}

/* Where a panel's outputs go, for rows from `first_row`. */
typedef struct {
    float *first;
    size_t stride;
    int32_t column, width;
} panel_outputs;

INLINE panel_outputs outputs_of(const matmul_args *a, int32_t first_row, int32_t panel)
{
    const matrix *m = a->weights;
    int32_t column = panel * outputs_per_panel(m);
    size_t stride = m->gated ? PRODUCT_CHUNK : (size_t)m->outputs;
    size_t index = m->gated ? operand_index(a->n_rows, first_row, column)
                            : (size_t)first_row * stride + (size_t)column;
    return (panel_outputs){(float *)a->out + index, stride, column,
                           MIN(m->outputs - column, outputs_per_panel(m))};
}

/* Adds the bias to n rows of a panel's sums, and writes them out. `gate` is a constant. */
INLINE void finish_rows(vf (*gate)(vf, vf), const matmul_args *a, panel_outputs to, int32_t n,
                        float (*sums)[PANEL])
{
    const matrix *m = a->weights;
    for (int32_t part = 0; m->bias && part <= m->gated; part++)
        for (int32_t j = 0; j < to.width; j += LANES) {
            vf bias = vload_some(m->bias + part * m->outputs + to.column + j, to.width - j, 0);
            for (int32_t row = 0, at = part * HALF_PANEL + j; row < n; row++)
                vstore(sums[row] + at, vload(sums[row] + at) + bias);
        }
    bool gated = m->gated, accumulate = a->accumulate;
    for (int32_t row = 0; row < n; row++) {
        float *out = to.first + (size_t)row * to.stride;
        for (int32_t j = 0; j < to.width; j += LANES) {
            vf y = vload(sums[row] + j);
            if (gated)
                vstore(out + j, gate(y, vload(sums[row] + HALF_PANEL + j)));
            else
                vstore_some(out + j, to.width - j,
                            accumulate ? vload_some(out + j, to.width - j, 0) + y : y);
        }
    }
}

/* The rows lie far apart, so nothing else would fetch them before they are written.
 * Inlined, since gcc drops a call to a function that only prefetches. */
INLINE void prefetch_outputs(panel_outputs to, int32_t rows)
{
    for (int32_t row = 0; row < rows; row++)
        for (int32_t j = 0; j < to.width; j += HALF_PANEL)
            __builtin_prefetch(to.first + (size_t)row * to.stride + j, 1);
}

/* Equal blocks, of whole tiles where they can be. */
static inline int32_t block_rows(int32_t n_rows)
{
    return MIN(ROUND_UP(CEIL_DIV(n_rows, CEIL_DIV(n_rows, BLOCK_ROWS)), TILE_ROWS), BLOCK_ROWS);
}
