/* A register tile: a few rows times some columns of a panel, by fused multiply-adds. */
#pragma once

#include "base/mem.h"
#include "kernels_invariant/cpu/panel.h"

/* A prefetch, and how many bytes further the next one goes. */
typedef struct {
    uintptr_t at, step;
} cursor;

/* One pass over the panel. Between them, the passes prefetch the next product's operands at an
 * even pace, which lets memory and arithmetic overlap at any number of rows. */
typedef struct {
    int32_t row, word;
    cursor next, next_a;
} pass;

typedef enum {
    OVER_CACHE,  /* keys or values */
    OVER_MATRIX, /* prefetches from every plane */
    ONE_OF_MANY, /* over a matrix too, but from one plane: little is left to issue but arithmetic */
} pass_kind;

/* Constants, so that the accumulators stay in registers. */
typedef struct {
    pass_kind kind;
    dtype type;
    int rows, words;
    int ways; /* chains for each output, which take turns along k: 1, but in fast mode */
} form;

enum { MOST_WAYS = 2 };

static inline int words_for(int rows)
{
    return rows <= WIDE_ROWS ? PANEL_WORDS : TILE_WORDS;
}

/* Adds one column of `a` times one row of the panel. `unrolled` is a constant. */
INLINE void add_products(form f, bool unrolled, const float *a, size_t a_stride, const char *b,
                         vf (*sum)[2 * PANEL_WORDS])
{
    vf w[2 * PANEL_WORDS];
    UNROLL
    for (int v = 0; v < f.words; v++)
        load_columns(f.type, b, v, &w[2 * v], &w[2 * v + 1]);
    UNROLL
    for (int r = 0; r < f.rows; r++) {
        vf x = vsplat(a[r * a_stride]);
        UNROLL
        for (int v = 0; v < 2 * f.words; v++)
            sum[r][v] = unrolled ? vaccumulate(x, w[v], sum[r][v]) : vfma(x, w[v], sum[r][v]);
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

typedef enum { LOAD_SUMS, ADD_TO_SUMS, STORE_SUMS } transfer;

/* Between the sums and the tile's part of `panel`, a panel's width of rows. `how` is a constant. */
INLINE void transfer_sums(form f, transfer how, const float *panel, size_t stride, const pass *at,
                          vf (*sum)[2 * PANEL_WORDS])
{
    float *row = (float *)panel + at->row * stride + vector_column(f.type, 2 * at->word);
    UNROLL
    for (int r = 0; r < f.rows; r++, row += stride) {
        UNROLL
        for (int v = 0; v < 2 * f.words; v++) {
            float *place = row + vector_column(f.type, v);
            if (how == STORE_SUMS)
                vstore(place, sum[r][v]);
            else
                sum[r][v] = how == LOAD_SUMS ? vload(place) : vload(place) + sum[r][v];
        }
    }
}

INLINE void end_tile(form f, const product *p, const pass *at, vf (*sum)[2 * PANEL_WORDS])
{
    const product_ending *e = f.kind == ONE_OF_MANY ? p->ending : NULL;
    if (p->mode == PRODUCT_ADD)
        transfer_sums(f, ADD_TO_SUMS, p->c, p->c_stride, at, sum);
    if (e && e->bias)
        transfer_sums(f, ADD_TO_SUMS, e->bias, 0, at, sum);
    if (e && e->accumulate)
        transfer_sums(f, ADD_TO_SUMS, e->out, e->stride, at, sum);
    transfer_sums(f, STORE_SUMS, e ? e->out : p->c, e ? e->stride : p->c_stride, at, sum);
}

INLINE void tile(form f, const product *p, pass *at)
{
    vf sum[MOST_WAYS][TILE_ROWS][2 * PANEL_WORDS];
    const size_t a_stride = f.kind == OVER_CACHE ? p->a_stride : PRODUCT_CHUNK;
    const float *a = p->a + at->row * a_stride, *end = a + p->k;
    UNROLL
    for (int r = 0; r < f.rows; r++) {
        UNROLL
        for (int v = 0; v < 2 * f.words; v++)
            sum[0][r][v] = sum[1][r][v] = vsplat(0.0f);
    }
    if (p->mode == PRODUCT_CHAIN)
        transfer_sums(f, LOAD_SUMS, p->c, p->c_stride, at, sum[0]);
    if (f.kind == ONE_OF_MANY && p->ending) {
        const product_ending *e = p->ending;
        const float *out = e->out + at->row * e->stride + at->word * 2 * LANES;
        UNROLL
        for (int r = 0; r < f.rows; r++)
            for (int j = 0; j < 2 * f.words * LANES; j += HALF_PANEL)
                __builtin_prefetch(out + r * e->stride + j, 1);
    }

    const size_t row_bytes = PANEL * dtype_size(f.type);
    const size_t plane = f.kind == OVER_CACHE ? row_bytes : p->plane;
    const char *b = (const char *)p->panel + at->word * 2 * LANES * dtype_size(f.type);
    cursor next = at->next, next_a = at->next_a;
    for (; f.kind != OVER_CACHE && end - a >= PLANES; a += PLANES, b += row_bytes) {
        prefetch(&next, f.kind == OVER_MATRIX ? PLANES : 1, plane, row_bytes);
        if (f.kind == ONE_OF_MANY)
            prefetch(&next_a, 1, 0, TILE_ROWS * PLANES * sizeof(float) * TILE_WORDS / PANEL_WORDS);
        UNROLL
        for (size_t i = 0; i < PLANES; i++)
            add_products(f, true, a + i, a_stride, b + i * plane, sum[i % f.ways]);
    }
    for (; f.kind == OVER_CACHE && f.ways > 1 && end - a >= 2; a += 2, b += 2 * plane) {
        UNROLL
        for (size_t i = 0; i < 2; i++) {
            prefetch(&next, 1, 0, row_bytes);
            add_products(f, false, a + i, a_stride, b + i * plane, sum[i]);
        }
    }
#pragma GCC unroll 2
    for (; a < end; a++, b += plane) {
        if (f.kind == OVER_CACHE)
            prefetch(&next, 1, 0, row_bytes);
        add_products(f, false, a, a_stride, b, sum[0]);
    }
    at->next = next;
    at->next_a = next_a;

    UNROLL
    for (int r = 0; r < f.rows; r++) {
        UNROLL
        for (int v = 0; v < 2 * f.words; v++)
            sum[0][r][v] = f.ways == 1 ? sum[0][r][v] : sum[0][r][v] + sum[1][r][v];
    }
    FENCE; /* or the outputs' addresses are worked out early, and spilled */
    end_tile(f, p, at, sum[0]);
}

/* The first pass of a product whose rows go in `n_tiles` tiles. */
INLINE pass first_pass(const product *p, int32_t n_tiles)
{
    uint32_t passes = (uint32_t)(n_tiles * (PANEL_WORDS / words_for(p->rows / n_tiles)));
    uint32_t row_bytes = PANEL * (uint32_t)dtype_size(p->type);
    return (pass){.next = {(uintptr_t)p->next, CEIL_DIV(row_bytes, passes)}};
}
