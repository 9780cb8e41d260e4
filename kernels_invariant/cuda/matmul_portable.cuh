/* portable-1's matmul: a thread block takes a panel and ROWS rows, its warps a chunk of k each. */
#pragma once

#include "kernels_invariant/cuda/launch.cuh"
#include "kernels_invariant/math/layer.h"

constexpr int CHUNK_WARPS = 4, PORTABLE_ROWS = 8;

struct panel_product {
    matrix m;
    matmul_args a;
    const int32_t *row_of; /* the row of `a.out` for each of `a.in`; NULL for the same row */
    int first_row, panel;  /* a thread block sets these */
};

/* Each warp's own. Its inputs go in k-major, so that one load brings a value for four rows. */
template <int ROWS> struct chunk_memory {
    alignas(16) float inputs[PRODUCT_CHUNK][ROWS];
    float2 sums[ROWS][WARP];
};

template <dtype TYPE> DEVICE float2 load_pair(const void *weights, size_t pair)
{
    if (TYPE == DTYPE_F32)
        return ((const float2 *)weights)[pair];
    uint32_t both = ((const uint32_t *)weights)[pair];
    if (TYPE == DTYPE_BF16)
        return {bf16_value((uint16_t)both), bf16_value(both >> 16)};
    return {widen_f16((uint16_t)both), widen_f16(both >> 16)};
}

template <int ROWS>
DEVICE void load_chunk(const panel_product &p, chunk_memory<ROWS> &mine, int start, int count)
{
    for (int k = lane(); k < count; k += WARP) {
        UNROLL
        for (int r = 0; r < ROWS; r++) {
            size_t row = min(p.first_row + r, p.a.n_rows - 1);
            mine.inputs[k][r] = ((const float *)p.a.in)[row * p.m.inputs + start + k];
        }
    }
}

/* A lane has two neighbouring columns of the panel. */
template <dtype TYPE, int ROWS>
DEVICE void multiply_chunk(const panel_product &p, chunk_memory<ROWS> &mine, int start, int count)
{
    size_t first_pair = ((size_t)p.panel * p.m.inputs + start) * (PANEL / 2) + lane();
    float2 sums[ROWS] = {};
    UNROLL_BY(16)
    for (int k = 0; k < count; k++) {
        float2 w = load_pair<TYPE>(p.m.packed, first_pair + (size_t)k * (PANEL / 2));
        UNROLL
        for (int r = 0; r < ROWS; r++)
            sums[r] = {fmaf(mine.inputs[k][r], w.x, sums[r].x),
                       fmaf(mine.inputs[k][r], w.y, sums[r].y)};
    }
    UNROLL
    for (int r = 0; r < ROWS; r++)
        mine.sums[r][lane()] = sums[r];
}

DEVICE void store_output(const panel_product &p, int row, int output, float y)
{
    float *out = (float *)p.a.out + (size_t)row * p.m.outputs + output;
    *out = p.a.accumulate ? *out + y : y;
}

DEVICE void store_pair(const panel_product &p, int row, float2 total)
{
    int pair = p.panel * (PANEL / 2) + lane(), outputs = p.m.outputs;
    auto biased = [&](float y, int index) { return p.m.bias ? y + p.m.bias[index] : y; };
    if (p.m.gated && pair < outputs)
        store_output(p, row, pair,
                     gate_value(p.m.rule, biased(total.x, pair), biased(total.y, outputs + pair)));
    if (!p.m.gated && 2 * pair < outputs)
        store_output(p, row, 2 * pair, biased(total.x, 2 * pair));
    if (!p.m.gated && 2 * pair + 1 < outputs)
        store_output(p, row, 2 * pair + 1, biased(total.y, 2 * pair + 1));
}

template <dtype TYPE, int ROWS> DEVICE void multiply_panel(const panel_product &p)
{
    constexpr int OWN_ROWS = ROWS / CHUNK_WARPS; /* whose chunks this warp adds up */
    auto *chunks = (chunk_memory<ROWS> *)shared_memory();
    float2 totals[OWN_ROWS];
    UNROLL
    for (int r = 0; r < OWN_ROWS; r++)
        totals[r] = {-0.0f, -0.0f}; /* adding to -0 keeps the first chunk's sign */
    for (int first = 0; first < p.m.inputs; first += CHUNK_WARPS * PRODUCT_CHUNK) {
        int start = first + warp() * PRODUCT_CHUNK,
            count = min(p.m.inputs - start, (int)PRODUCT_CHUNK);
        load_chunk(p, chunks[warp()], start, count);
        __syncthreads(); /* the inputs are in, and the last round's sums have been read */
        multiply_chunk<TYPE>(p, chunks[warp()], start, count);
        __syncthreads();
        for (int c = 0; c < CHUNK_WARPS && first + c * PRODUCT_CHUNK < p.m.inputs; c++) {
            UNROLL
            for (int r = 0; r < OWN_ROWS; r++) {
                float2 sum = chunks[c].sums[warp() * OWN_ROWS + r][lane()];
                totals[r] = {totals[r].x + sum.x, totals[r].y + sum.y};
            }
        }
    }
    UNROLL
    for (int r = 0; r < OWN_ROWS; r++) {
        int row = p.first_row + warp() * OWN_ROWS + r;
        if (row < p.a.n_rows)
            store_pair(p, p.row_of ? p.row_of[row] : row, totals[r]);
    }
}

static inline launch_shape panel_launch_shape(int row_tiles, const matrix *m)
{
    return {dim3(row_tiles, packed_rows(m) / PANEL), CHUNK_WARPS * WARP,
            CHUNK_WARPS * (int)sizeof(chunk_memory<PORTABLE_ROWS>)};
}
