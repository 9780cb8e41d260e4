/* The matmul on mma.sync, for every GPU: one thread block a tile, fed by a ring of cp.async stages.
 *
 * With few tokens the tile is thin and the ring deep, and the kernel streams the weights once at
 * the speed of memory. With many, the tile is large, so that each byte loaded is used often. */
#pragma once

#include "kernels_invariant/cuda/product.cuh"

struct mma_dimensions {
    int weights, tokens; /* the rows of each in a thread block's tile */
    int warps[2];        /* a grid over the tile: down its weights, and across its tokens */
    int depth;           /* tiles of k in a stage */
    int stages;
};

/* The mma_shape with these members of mma_dimensions. C++17 has no structs as template arguments.
 */
#define MMA_SHAPE(...) MMA_SHAPE_OF((mma_dimensions{__VA_ARGS__}))
#define MMA_SHAPE_OF(d)                                                                            \
    mma_shape<(d).weights, (d).tokens, (d).warps[0], (d).warps[1], (d).depth, (d).stages>

template <int WEIGHTS_, int TOKENS_, int WARPS_DOWN_, int WARPS_ACROSS_, int DEPTH_, int STAGES_>
struct mma_shape {
    using math = exact_math;
    static constexpr int WEIGHTS = WEIGHTS_, TOKENS = TOKENS_, WARPS_DOWN = WARPS_DOWN_;
    static constexpr int WARPS_ACROSS = WARPS_ACROSS_, DEPTH = DEPTH_, STAGES = STAGES_;
    static constexpr int THREADS = WARPS_DOWN * WARPS_ACROSS * WARP;
    /* A warp's fragments. */
    static constexpr int DOWN = WEIGHTS / WARPS_DOWN / 16, ACROSS = TOKENS / WARPS_ACROSS / 8;
    static constexpr int SLICE_BYTES = (WEIGHTS + TOKENS) * LINE_BYTES; /* one tile of k */
    static constexpr int SHARED_BYTES = STAGES * DEPTH * SLICE_BYTES;
    static_assert(TILE_BYTES / 16 % THREADS == 0, "one round of copies must stay in one tile");
};

/* This thread's share of the copying of one operand's lines, up to ROWS of them. What the others
 * hold reaches only sums that are never stored. */
template <int ROWS, int THREADS> struct line_copier {
    const char *from; /* in the first tile of k */
    int bytes;        /* of the lines that exist, from this thread's first byte on */
    size_t tile_stride;

    __device__ __forceinline__ line_copier(const char *tiled, const product &p, int row, int rows)
        : from(line_at(tiled, p, row, 0) + threadIdx.x * 16),
          bytes(min(ROWS, rows - row) * LINE_BYTES - (int)threadIdx.x * 16),
          tile_stride((size_t)p.k_stride * TILE_BYTES)
    {
    }
    __device__ __forceinline__ void copy(uint32_t to, size_t k_tile, bool wanted) const
    {
        UNROLL
        for (int at = 0; at < ROWS * LINE_BYTES; at += THREADS * 16)
            copy_async_if(to + at + threadIdx.x * 16,
                          from + k_tile * TILE_BYTES + at / TILE_BYTES * tile_stride +
                              at % TILE_BYTES,
                          wanted && at < bytes);
    }
};

template <class S> DEVICE uint32_t slice_of(unsigned k_tile)
{
    return shared_address(shared_memory()) + k_tile % (S::STAGES * S::DEPTH) * S::SLICE_BYTES;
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

/* The type of `p` picks its store_strip. */
template <class S, class Product> DEVICE void multiply_at(const Product &p, corner at)
{
    corner mine = {warp() % S::WARPS_DOWN * S::DOWN * 16, warp() / S::WARPS_DOWN * S::ACROSS * 8};
    line_copier<S::WEIGHTS, S::THREADS> weights(p.weights, p, at.weight, p.weight_rows);
    line_copier<S::TOKENS, S::THREADS> tokens(p.tokens, p, at.token, p.token_rows);
    float sums[S::DOWN][S::ACROSS][4] = {};
    auto load = [&](int stage_k, int i) {
        uint32_t slice = slice_of<S>(stage_k) + i * S::SLICE_BYTES;
        weights.copy(slice, (size_t)stage_k + i, stage_k + i < p.k_tiles);
        tokens.copy(slice + S::WEIGHTS * LINE_BYTES, (size_t)stage_k + i, stage_k + i < p.k_tiles);
        if (i == S::DEPTH - 1)
            copy_commit(); /* also past the end, so that as many groups stay in flight */
    };
    auto await_stage = [] {
        copy_wait<S::STAGES - 2>();
        __syncthreads(); /* it has arrived, and every warp has left the one before */
    };
    auto multiply = [&](uint32_t slice) {
        multiply_slice(sums, slice + mine.weight * LINE_BYTES,
                       slice + (S::WEIGHTS + mine.token) * LINE_BYTES);
    };

    UNROLL
    for (int i = 0; i < (S::STAGES - 1) * S::DEPTH; i++)
        load(i / S::DEPTH * S::DEPTH, i % S::DEPTH);
    /* A thin tile's products each wait for the last. With no branch inside a stage, the loading of
     * fragments and the starting of copies fill those waits. */
    int k = 0;
    for (; k + S::DEPTH <= p.k_tiles; k += S::DEPTH) {
        await_stage();
        UNROLL
        for (int i = 0; i < S::DEPTH; i++) {
            load(k + (S::STAGES - 1) * S::DEPTH, i);
            multiply(slice_of<S>(k) + i * S::SLICE_BYTES);
        }
    }
    if (S::DEPTH > 1 && k < p.k_tiles) {
        await_stage();
        UNROLL_BY(1)
        for (; k < p.k_tiles; k++)
            multiply(slice_of<S>(k));
    }
    UNROLL
    for (int i = 0; i < S::DOWN; i++)
        store_strip<typename S::math>(p, {at.weight + mine.weight + i * 16, at.token + mine.token},
                                      sums[i]);
}

template <class S> DEVICE void multiply_block(const product &p)
{
    corner at = corner_of<S::WEIGHTS, S::TOKENS>(p, (int)blockIdx.x);
    let_next_kernel_start();
    if (warp() == 0)
        prefetch_weights<S::WEIGHTS>(p, at.weight);
    wait_for_previous_kernel();
    multiply_at<S>(p, at);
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
    product p = product_for(t, v->name, a);
    launch(&t->base, v->name, matmul_mma<S>, mma_launch_shape<S>(p), p);
}

/* All but its launcher. */
template <class S> constexpr matmul_variant mma_dimensions_of() noexcept
{
    matmul_variant v = variant_of<S>("mma-#x#-w#x#-d#-s#", {S::WEIGHTS, S::TOKENS, S::WARPS_DOWN,
                                                            S::WARPS_ACROSS, S::DEPTH, S::STAGES});
    v.inputs_in_flight = S::STAGES * S::DEPTH * TILE;
    v.cluster = 1;
    return v;
}

template <class S> constexpr matmul_variant mma_variant() noexcept
{
    matmul_variant v = mma_dimensions_of<S>();
    v.launch = launch_mma<S>;
    return v;
}
