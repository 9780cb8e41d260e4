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
    gate_rule rule;
    int prefetching_blocks;
    const char *name, **stalled; /* of the kernel, and where that goes if it stalls */
};

static inline product product_for(const cuda_table *t, const char *name, const matmul_args *a)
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
    p.rule = m->rule;
    p.accumulate = a->accumulate;
    p.prefetching_blocks = t->gpu->multiprocessors;
    p.name = name;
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

/* A fragment's upper rows are gates, and its lower rows their up projections. A lane has two
 * tokens of each, and takes up to eight at a time. */
template <class Math, int N>
DEVICE void store_by_rule(const product &p, gate_rule rule, corner at, const float (&sums)[N][4])
{
    constexpr int BATCH = MIN(N, 4), IN_TILE = TILE / 8;
    int output = at.weight / 2 + lane() / 4, token = at.token + lane() % 4 * 2;
    float gate_bias = bias_at(p, 0, output), up_bias = bias_at(p, 1, output);
    uint32_t kept = output < p.outputs ? ~0u : 0;
    /* Lines that are eight apart are permuted alike, and a strip of several tiles starts one. */
    uint16_t *even = (uint16_t *)p.out + tiled_index(p.outputs, token, output);
    uint16_t *odd = (uint16_t *)p.out + tiled_index(p.outputs, token + 1, output);
    size_t to_next_tile = tiled_index(p.outputs, TILE, 0);
    int tokens_left = p.token_rows - token;
    UNROLL
    for (int first = 0; first < N; first += BATCH) {
        if (at.token + first * 8 >= p.token_rows)
            return;
        float gates[2 * BATCH], ups[2 * BATCH];
        UNROLL
        for (int i = 0; i < 2 * BATCH; i++) {
            gates[i] = sums[first + i / 2][i % 2] + gate_bias;
            ups[i] = sums[first + i / 2][2 + i % 2] + up_bias;
        }
        apply_gates<Math>(rule, gates, ups);
        UNROLL
        for (int i = 0, j = first; i < BATCH; i++, j++) {
            uint32_t pair = kept & bf16_pair(gates[2 * i], gates[2 * i + 1]);
            if (j * 8 < tokens_left)
                even[j % IN_TILE * 8 * TILE] = (uint16_t)pair;
            if (j * 8 + 1 < tokens_left)
                odd[j % IN_TILE * 8 * TILE] = (uint16_t)(pair >> 16);
        }
        if ((first + BATCH) % IN_TILE == 0)
            even += to_next_tile, odd += to_next_tile;
    }
}

/* SiLU has a copy of the code to itself, with no test of the rule inside. */
template <class Math, int N>
DEVICE void store_gated(const product &p, corner at, const float (&sums)[N][4])
{
    if (p.rule.function == GATE_SILU)
        store_by_rule<Math>(p, {}, at, sums);
    else
        store_by_rule<Math>(p, p.rule, at, sums);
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

/* What both kinds of variant have. Its name is `pattern`, with the next of `numbers` for each #. */
template <class S, int N>
constexpr matmul_variant variant_of(const char *pattern, const int (&numbers)[N]) noexcept
{
    matmul_variant v = {};
    char *to = v.name;
    for (const int *number = numbers; *pattern; number += *pattern++ == '#')
        if (*pattern != '#')
            *to++ = *pattern;
        else
            for (int unit = 100; unit; unit /= 10)
                if (*number >= unit)
                    *to++ = (char)('0' + *number / unit % 10);
    v.weight_rows = S::WEIGHTS;
    v.token_rows = S::TOKENS;
    v.shared_bytes = S::SHARED_BYTES;
    return v;
}
