/* What the tensor profiles' matmul kernels share: the problem, the order of tiles, the epilogues.
 *
 * Each output is one chain of tensor-core steps from +0 in rising k, so the tiling is free. The
 * weights are always the instruction's tall operand: then a batch of 8 wastes no tensor work. */
#pragma once

#include "kernels_invariant/cuda/exact_math.cuh"

struct product {
    const char *weights, *tokens; /* tiled */
    int weight_rows, token_rows;  /* the weights' are padded to whole tiles */
    int k_tiles, k_stride;        /* tiles of k: those to multiply, and those in a whole row */
    int outputs;
    const float *bias;
    void *out;
    bool gated, accumulate;
    int prefetching_blocks;
    int32_t *stalled;
};

static inline product product_for(const cuda_table *t, const matmul_args *a)
{
    const matrix *m = a->weights;
    product p = {};
    p.weights = (const char *)m->packed;
    p.tokens = (const char *)a->in;
    p.weight_rows = packed_rows(m);
    p.token_rows = a->n_rows;
    p.k_tiles = p.k_stride = CEIL_DIV(m->inputs, TILE);
    p.outputs = m->outputs;
    p.bias = m->bias;
    p.out = a->out;
    p.gated = m->gated;
    p.accumulate = a->accumulate;
    p.prefetching_blocks = t->gpu->multiprocessors;
    p.stalled = t->gpu->stalled;
    return p;
}

/* The first rows of a thread block's tile. */
struct corner {
    int weight, token;
};

/* Walks down a band of 2,048 weight rows before moving to the next tokens, so that the tiles in
 * flight share both operands in L2. */
template <int WEIGHTS, int TOKENS> DEVICE corner corner_of(const product &p, int index)
{
    constexpr int BAND = 2048 / WEIGHTS;
    int in_band = BAND * CEIL_DIV(p.token_rows, TOKENS), first = index / in_band * BAND;
    int height = min(BAND, CEIL_DIV(p.weight_rows, WEIGHTS) - first), rest = index % in_band;
    return {(first + rest % height) * WEIGHTS, rest / height * TOKENS};
}

/* The lines from `row` to the end of its tile are contiguous. */
DEVICE const char *line_at(const char *tiled, const product &p, unsigned row, int k_tile)
{
    return tiled + ((size_t)(row / TILE) * p.k_stride + k_tile) * TILE_BYTES +
           row % TILE * LINE_BYTES;
}

/* Called by one warp, before it waits for the previous kernel: the memory bus would otherwise idle
 * through each norm and attention of a decode step. 128 KiB a multiprocessor is a third of L2. */
template <int WEIGHTS> DEVICE void prefetch_weights(const product &p, int first_row)
{
    constexpr int PIECES = CEIL_DIV(WEIGHTS, TILE), LINES = WEIGHTS / PIECES;
    constexpr int K_TILES = (128 << 10) / (WEIGHTS * LINE_BYTES);
    if ((int)blockIdx.x >= p.prefetching_blocks)
        return;
    for (int i = lane(); i < min(K_TILES, p.k_tiles) * PIECES; i += WARP) {
        int row = first_row + i % PIECES * TILE;
        if (row < p.weight_rows)
            prefetch_to_l2(line_at(p.weights, p, row, i / PIECES), LINES * LINE_BYTES);
    }
}

/* Adding -0 changes nothing. */
DEVICE float bias_at(const product &p, int part, int output)
{
    return p.bias && output < p.outputs ? p.bias[part * p.outputs + output] : -0.0f;
}

/* A fragment's upper rows are gates, and its lower rows their up projections. */
template <class Math, int N>
DEVICE void store_gated(const product &p, corner at, const float (&sums)[N][4])
{
    int output = at.weight / 2 + lane() / 4;
    float gate_bias = bias_at(p, 0, output), up_bias = bias_at(p, 1, output);
    UNROLL
    for (int j = 0; j < N; j++) {
        int token = at.token + j * 8 + lane() % 4 * 2;
        if (token >= p.token_rows)
            return;
        uint32_t pair = bf16_pair(Math::gate(sums[j][0] + gate_bias, sums[j][2] + up_bias),
                                  Math::gate(sums[j][1] + gate_bias, sums[j][3] + up_bias));
        if (output >= p.outputs)
            pair = 0;
        ((uint16_t *)p.out)[tiled_index(p.outputs, token, output)] = (uint16_t)pair;
        if (token + 1 < p.token_rows)
            ((uint16_t *)p.out)[tiled_index(p.outputs, token + 1, output)] = pair >> 16;
    }
}

/* Loads come a batch ahead of stores, or each would wait for the store before it. */
template <int N> DEVICE void store_plain(const product &p, corner at, const float (&sums)[N][4])
{
    constexpr int BATCH = MIN(N, MAX(N / 4, 4));
    int output = at.weight + lane() / 4, token = at.token + lane() % 4 * 2;
    float bias[2] = {bias_at(p, 0, output), bias_at(p, 0, output + 8)};
    float *out = (float *)p.out + (size_t)token * p.outputs + output;
    /* Value i of a batch is row i / 2 % 2 * 8 and column i / 4 * 8 + i % 2 from this lane's first.
     */
    auto inside = [&](int i) {
        return output + i / 2 % 2 * 8 < p.outputs && token + i / 4 * 8 + i % 2 < p.token_rows;
    };
    auto offset = [&](int i) { return (i / 4 * 8 + i % 2) * p.outputs + i / 2 % 2 * 8; };
    UNROLL
    for (int first = 0; first < N; first += BATCH) {
        float before[BATCH * 4];
        UNROLL
        for (int i = 0; i < BATCH * 4; i++)
            before[i] = p.accumulate && inside(i) ? out[offset(i)] : -0.0f;
        UNROLL
        for (int i = 0; i < BATCH * 4; i++)
            if (inside(i))
                out[offset(i)] = before[i] + (sums[first + i / 4][i % 4] + bias[i / 2 % 2]);
        token += BATCH * 8;
        out += (size_t)BATCH * 8 * p.outputs;
    }
}

/* Stores a warp's 16 weight rows by 8 N tokens. */
template <class Math, int N>
DEVICE void store_strip(const product &p, corner at, const float (&sums)[N][4])
{
    if (at.weight >= p.weight_rows)
        return;
    if (p.gated)
        store_gated<Math>(p, at, sums);
    else
        store_plain(p, at, sums);
}
