/* A register tile: a few rows times some columns of a panel, by fused multiply-adds. */
#pragma once

#include "base/mem.h"
#include "kernels_invariant/cpu/panel.h"

/* Goes `step` bytes further for every PLANES values of k. */
typedef struct {
    uintptr_t at, step;
} cursor;

/* One pass over the panel. Between them, the passes prefetch the next product's operands at an
 * even pace, which lets memory and arithmetic overlap at any number of rows. */
typedef struct {
    int32_t row, word;
    cursor next, next_a;
} pass;

/* Constants, so that the accumulators stay in registers. */
typedef struct {
    dtype type;
    int rows, words;
    int ways; /* chains for each output, which take turns along k: 1, but in fast mode */
} form;

enum { MOST_WAYS = 2 };

static inline int words_for(int rows)
{
    return rows <= WIDE_ROWS ? PANEL_WORDS : TILE_WORDS;
}

/* Adds column i of the rows of `a`, times one row of the panel. */
INLINE void add_products(form f, const float **a, size_t i, const char *b,
                         vf (*sum)[2 * PANEL_WORDS])
{
    vf w[2 * PANEL_WORDS];
    UNROLL
    for (int v = 0; v < f.words; v++)
        load_columns(f.type, b, v, &w[2 * v], &w[2 * v + 1]);
    UNROLL
    for (int r = 0; r < f.rows; r++) {
        vf x = vsplat(a[r][i]);
        UNROLL
        for (int v = 0; v < 2 * f.words; v++)
            sum[r][v] = vaccumulate(x, w[v], sum[r][v]);
    }
}

INLINE void prefetch(cursor *c, size_t streams, size_t apart, size_t bytes)
{
    UNROLL
    for (size_t i = 0; i < streams; i++)
        for (size_t line = 0; line < bytes; line += 64)
            __builtin_prefetch((const void *)(c->at + i * apart + line), 0, 2);
    c->at += c->step;
}

INLINE void tile(form f, const product *p, pass *at)
{
    vf sum[MOST_WAYS][TILE_ROWS][2 * PANEL_WORDS];
    const float *a[TILE_ROWS];
    float *c = p->c + at->row * p->c_stride + at->word * LANES;
#define C_AT(r, v) (c + (r) * p->c_stride + (v) / 2 * LANES + (v) % 2 * HALF_PANEL)
    UNROLL
    for (int r = 0; r < f.rows; r++) {
        a[r] = p->a + (at->row + r) * p->a_stride;
        UNROLL
        for (int v = 0; v < 2 * f.words; v++) {
            sum[0][r][v] = p->mode == PRODUCT_CHAIN ? vload(C_AT(r, v)) : vsplat(0.0f);
            sum[1][r][v] = vsplat(0.0f);
        }
    }

    const size_t plane = panel_row(p, f.type, 1), b_step = panel_row(p, f.type, PLANES);
    const char *b = (const char *)p->panel + at->word * (f.type == DTYPE_F16 ? 2 : 4) * LANES;
    cursor next = at->next, next_a = at->next_a;
    for (const float *end = a[0] + p->k / PLANES * PLANES; a[0] < end; b += b_step) {
        prefetch(&next, PLANES, plane, PANEL * dtype_size(f.type));
        if (f.rows == TILE_ROWS)
            prefetch(&next_a, 1, 0, TILE_ROWS * PLANES * sizeof(float) * TILE_WORDS / PANEL_WORDS);
        UNROLL
        for (size_t i = 0; i < PLANES; i++)
            add_products(f, a, i, b + i * plane, sum[i % f.ways]);
        UNROLL
        for (int r = 0; r < f.rows; r++) {
            a[r] += PLANES;
            __asm__("" : "+r"(a[r])); /* or gcc spends a register on every row and column */
        }
    }
    for (size_t i = 0; i < (size_t)p->k % PLANES; i++)
        add_products(f, a, i, b + i * plane, sum[0]);
    at->next = next;
    at->next_a = next_a;

    UNROLL
    for (int r = 0; r < f.rows; r++) {
        UNROLL
        for (int v = 0; v < 2 * f.words; v++) {
            vf total = f.ways == 1 ? sum[0][r][v] : sum[0][r][v] + sum[1][r][v];
            vstore(C_AT(r, v), p->mode == PRODUCT_ADD ? vload(C_AT(r, v)) + total : total);
        }
    }
#undef C_AT
}

/* The first pass of a product whose rows go in `n_tiles` tiles. */
INLINE pass first_pass(const product *p, int32_t n_tiles)
{
    uint32_t passes = (uint32_t)(n_tiles * (PANEL_WORDS / words_for(p->rows / n_tiles)));
    uint32_t panel_step = (uint32_t)panel_row(p, p->type, PLANES);
    uint32_t a_step = p->next_a ? (uint32_t)p->rows * PLANES * sizeof(float) : 0;
    return (pass){.next = {(uintptr_t)p->next, CEIL_DIV(panel_step, passes)},
                  .next_a = {(uintptr_t)(a_step ? p->next_a : p->a), CEIL_DIV(a_step, passes)}};
}
