/* The matmul on mma.sync, for every GPU: one thread block a tile, fed by a ring of cp.async stages.
 *
 * With few tokens the tile is thin and the ring deep, and the kernel streams the weights once at
 * the speed of memory. With many, the tile is large, so that each byte loaded is used often. */
#pragma once

#include "kernels_invariant/cuda/product.cuh"

/* The block's warps form a grid over the tile. A stage holds DEPTH tiles of k. */
template <int WEIGHTS_, int TOKENS_, int WARPS_DOWN_, int WARPS_ACROSS, int DEPTH_, int STAGES_>
struct mma_shape {
    using math = exact_math;
    static constexpr int WEIGHTS = WEIGHTS_, TOKENS = TOKENS_, WARPS_DOWN = WARPS_DOWN_;
    static constexpr int DEPTH = DEPTH_, STAGES = STAGES_;
    static constexpr int THREADS = WARPS_DOWN * WARPS_ACROSS * WARP;
    /* A warp's fragments. */
    static constexpr int DOWN = WEIGHTS / WARPS_DOWN / 16, ACROSS = TOKENS / WARPS_ACROSS / 8;
    static constexpr int SLICE_BYTES = (WEIGHTS + TOKENS) * LINE_BYTES; /* one tile of k */
    static constexpr int SHARED_BYTES = STAGES * DEPTH * SLICE_BYTES;
    static_assert(TILE_BYTES / 16 % THREADS == 0, "one round of copies must stay in one tile");
};

/* Copies up to ROWS lines. What the others hold reaches only sums that are never stored. */
template <int ROWS, int THREADS>
DEVICE void copy_lines(uint32_t to, const char *from, int k_stride, int rows_left)
{
    int bytes = min(ROWS, rows_left) * LINE_BYTES, mine = (int)threadIdx.x * 16;
    UNROLL
    for (int at = 0; at < ROWS * LINE_BYTES; at += THREADS * 16)
        if (at + mine < bytes)
            copy_async(to + at + mine, from + (size_t)(at / TILE_BYTES * TILE_BYTES) * k_stride +
                                           at % TILE_BYTES + mine);
}

template <class S> DEVICE uint32_t slice_of(unsigned k_tile)
{
    return shared_address(shared_memory()) + k_tile % (S::STAGES * S::DEPTH) * S::SLICE_BYTES;
}

/* Past the end it still commits a group, so that the count of groups in flight stays the same. */
template <class S> DEVICE void load_stage(const product &p, corner at, int first_k_tile)
{
    UNROLL
    for (int i = 0; i < S::DEPTH; i++) {
        int k = first_k_tile + i;
        if (k >= p.k_tiles)
            break;
        uint32_t to = slice_of<S>(first_k_tile) + i * S::SLICE_BYTES;
        copy_lines<S::WEIGHTS, S::THREADS>(to, line_at(p.weights, p, at.weight, k), p.k_stride,
                                           p.weight_rows - at.weight);
        copy_lines<S::TOKENS, S::THREADS>(to + S::WEIGHTS * LINE_BYTES,
                                          line_at(p.tokens, p, at.token, k), p.k_stride,
                                          p.token_rows - at.token);
    }
    copy_commit();
}

/* Four steps, in two pairs. `weights` and `tokens` are the warp's first lines. */
template <int DOWN, int ACROSS>
DEVICE void multiply_slice(float (&sums)[DOWN][ACROSS][4], uint32_t weights, uint32_t tokens)
{
    UNROLL
    for (int k = 0; k < TILE; k += 32) {
        uint32_t b[ACROSS][4];
        UNROLL
        for (int j = 0; j < ACROSS; j++)
            load_matrices(b[j], tokens + j * 8 * LINE_BYTES +
                                    2 * index_in_tile(lane() % 8, k + lane() / 8 * 8));
        UNROLL
        for (int step = 0; step < 2; step++) {
            uint32_t a[DOWN][4];
            UNROLL
            for (int i = 0; i < DOWN; i++)
                load_matrices(a[i],
                              weights + i * 16 * LINE_BYTES +
                                  2 * index_in_tile(lane() % 16, k + step * 16 + lane() / 16 * 8));
            UNROLL
            for (int i = 0; i < DOWN * ACROSS; i++)
                mma(sums[i / ACROSS][i % ACROSS], a[i / ACROSS], b[i % ACROSS][2 * step],
                    b[i % ACROSS][2 * step + 1]);
        }
    }
}

template <class S> DEVICE void multiply_block(const product &p)
{
    corner at = corner_of<S::WEIGHTS, S::TOKENS>(p, (int)blockIdx.x);
    corner mine = {warp() % S::WARPS_DOWN * S::DOWN * 16, warp() / S::WARPS_DOWN * S::ACROSS * 8};
    let_next_kernel_start();
    if (warp() == 0)
        prefetch_weights<S::WEIGHTS>(p, at.weight);
    wait_for_previous_kernel();
    for (int stage = 0; stage < S::STAGES - 1; stage++)
        load_stage<S>(p, at, stage * S::DEPTH);

    float sums[S::DOWN][S::ACROSS][4] = {};
    for (int k = 0; k < p.k_tiles; k += S::DEPTH) {
        copy_wait<S::STAGES - 2>();
        __syncthreads(); /* this stage has arrived, and every warp has left the one before */
        load_stage<S>(p, at, k + (S::STAGES - 1) * S::DEPTH);
        UNROLL
        for (int i = 0; i < S::DEPTH; i++) {
            uint32_t slice = slice_of<S>(k) + i * S::SLICE_BYTES;
            if (k + i < p.k_tiles)
                multiply_slice(sums, slice + mine.weight * LINE_BYTES,
                               slice + (S::WEIGHTS + mine.token) * LINE_BYTES);
        }
    }
    UNROLL
    for (int i = 0; i < S::DOWN; i++)
        store_strip<typename S::math>(p, {at.weight + mine.weight + i * 16, at.token + mine.token},
                                      sums[i]);
}

template <class S> static __global__ void __launch_bounds__(S::THREADS, 1) matmul_mma(product p)
{
    multiply_block<S>(p);
}

template <class S> static launch_shape mma_launch_shape(const product &p)
{
    dim3 grid(CEIL_DIV(p.weight_rows, S::WEIGHTS) * CEIL_DIV(p.token_rows, S::TOKENS));
    return {grid, S::THREADS, S::SHARED_BYTES};
}

template <class S>
static void launch_mma(cuda_table *t, const matmul_variant *v, const matmul_args *a)
{
    product p = product_for(t, a);
    launch(&t->base, v->name, matmul_mma<S>, mma_launch_shape<S>(p), p);
}

template <class S> constexpr matmul_variant mma_variant(const char *name) noexcept
{
    matmul_variant v = {};
    v.name = name;
    v.weight_rows = S::WEIGHTS;
    v.token_rows = S::TOKENS;
    v.inputs_in_flight = S::STAGES * S::DEPTH * TILE;
    v.shared_bytes = S::SHARED_BYTES;
    v.cluster = 1;
    v.launch = launch_mma<S>;
    return v;
}
