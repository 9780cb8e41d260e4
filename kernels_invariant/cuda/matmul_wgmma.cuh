/* The matmul on Hopper's wgmma, of the same bits as the one on mma.sync.
 *
 * Blocks stay resident and take tiles in turn. One thread feeds a ring of stages by bulk copies,
 * and runs on into the next tile during an epilogue; each group of four warps multiplies 64 weight
 * rows. The blocks of a cluster take neighbouring weights and share the copying of their tokens,
 * which takes a third off the traffic from L2. */
#pragma once

#include "kernels_invariant/cuda/product.cuh"

struct wgmma_dimensions {
    int weights, tokens; /* the rows of each in a thread block's tile */
    int stages;
    int cluster; /* thread blocks that share one tile of tokens */
};

/* The wgmma_shape with these members of wgmma_dimensions. */
#define WGMMA_SHAPE(...) WGMMA_SHAPE_OF((wgmma_dimensions{__VA_ARGS__}))
#define WGMMA_SHAPE_OF(d) wgmma_shape<(d).weights, (d).tokens, (d).stages, (d).cluster>

template <int WEIGHTS_, int TOKENS_, int STAGES_, int CLUSTER_> struct wgmma_shape {
    using math = exact_math;
    static constexpr int WEIGHTS = WEIGHTS_, TOKENS = TOKENS_, STAGES = STAGES_, CLUSTER = CLUSTER_;
    static constexpr int MULTIPLYING_WARPS = WEIGHTS / 16;
    /* 128 sums and an epilogue do not fit the 168 registers that nine or more warps get each. Then
     * the feeder is one of a group of four warps, which hand theirs over. */
    static constexpr bool MOVES_REGISTERS = WEIGHTS == 128 && TOKENS == 256;
    static constexpr int THREADS = (MULTIPLYING_WARPS + (MOVES_REGISTERS ? 4 : 1)) * WARP;
    static constexpr int STAGE_BYTES = (WEIGHTS + TOKENS) * LINE_BYTES;
    static constexpr int SHARED_BYTES = STAGES * (STAGE_BYTES + 16); /* and two barriers */
    /* The blocks of a cluster take turns at copying this many tokens' lines. */
    static constexpr int TOKENS_A_COPY = MIN(TOKENS / CLUSTER, (int)TILE);
};

/* A thread's place in the ring. A stage is `full` once its copies have landed, and `empty` once
 * every multiplying warp of the cluster has finished with it. */
template <class S> struct ring {
    uint32_t stage = 0, parity = 0;
    /* After a wait has run out, the thread waits for nothing more and signals nothing more, and so
     * the kernel ends. A trap would end it too, but take the process's other kernels with it. */
    bool stalled = false;

    DEVICE uint32_t tiles(uint32_t stage)
    {
        return shared_address(shared_memory()) + stage * S::STAGE_BYTES;
    }
    DEVICE uint32_t full(uint32_t stage)
    {
        return tiles(S::STAGES) + stage * 16;
    }
    DEVICE uint32_t empty(uint32_t stage)
    {
        return full(stage) + 8;
    }
    __device__ __forceinline__ void advance()
    {
        if (++stage == S::STAGES)
            stage = 0, parity ^= 1;
    }
    __device__ __forceinline__ void wait(const product &p, uint32_t barrier, uint32_t phase)
    {
        constexpr uint64_t PATIENCE_NS = 5'000'000'000; /* far more than another process's turn */
        uint64_t deadline = 0;
        while (!stalled && !barrier_passed(barrier, phase)) {
            uint64_t now = nanoseconds();
            deadline = deadline ? deadline : now + PATIENCE_NS;
            stalled = now > deadline;
            if (stalled)
                *p.stalled = p.name;
        }
    }
};

/* Lines of 128 bytes with the 128-byte swizzle (bits 62-63), and 1,024 bytes from each eight lines
 * to the next (bits 32-45). Fields count 16 bytes; the one at bit 16 is unused, and must be 1. */
DEVICE uint64_t describe_lines(uint32_t address)
{
    return (address & 0x3ffff) >> 4 | 1ull << 16 | (8ull * LINE_BYTES >> 4) << 32 | 1ull << 62;
}

/* The bytes of the `count` lines from `first` on that exist. */
DEVICE int bytes_of_lines(int first, int count, int rows)
{
    return max(min(count, rows - first), 0) * LINE_BYTES;
}

template <class S> DEVICE void fill_stage(const product &p, corner at, int k, uint32_t stage)
{
    uint32_t to = ring<S>::tiles(stage), full = ring<S>::full(stage);
    barrier_arrive_expecting(full, bytes_of_lines(at.weight, S::WEIGHTS, p.weight_rows) +
                                       bytes_of_lines(at.token, S::TOKENS, p.token_rows));
    UNROLL
    for (int row = 0; row < S::WEIGHTS; row += TILE)
        if (at.weight + row < p.weight_rows)
            bulk_copy(to + row * LINE_BYTES, line_at(p.weights, p, at.weight + row, k), TILE_BYTES,
                      full);
    to += S::WEIGHTS * LINE_BYTES;
    UNROLL
    for (int first = 0; first < S::TOKENS; first += S::CLUSTER * S::TOKENS_A_COPY) {
        int row = first + (int)(blockIdx.x % S::CLUSTER) * S::TOKENS_A_COPY;
        int bytes = bytes_of_lines(at.token + row, S::TOKENS_A_COPY, p.token_rows);
        const char *from = line_at(p.tokens, p, at.token + row, k);
        if (bytes && S::CLUSTER > 1)
            bulk_multicast(to + row * LINE_BYTES, from, bytes, full, (1 << S::CLUSTER) - 1);
        else if (bytes)
            bulk_copy(to + row * LINE_BYTES, from, bytes, full);
    }
}

template <class S> DEVICE void feed_tile(const product &p, corner at, ring<S> &r)
{
    for (int k = 0; k < p.k_tiles; k++, r.advance()) {
        r.wait(p, r.empty(r.stage), r.parity ^ 1);
        if (!r.stalled)
            fill_stage<S>(p, at, k, r.stage);
    }
}

template <class S> DEVICE void release_stage(const ring<S> &r, uint32_t stage)
{
    if (r.stalled || lane() >= S::CLUSTER)
        return;
    if (S::CLUSTER > 1)
        barrier_arrive_in(lane(), r.empty(stage));
    else
        barrier_arrive(r.empty(stage));
}

/* One stage's products stay in flight while the next are issued. */
template <class S, class Product> DEVICE void multiply_tile(const Product &p, corner at, ring<S> &r)
{
    float sums[S::TOKENS / 8][4] = {};
    uint32_t previous = 0;
    pin(sums);
    for (int k = 0; k < p.k_tiles; k++, r.advance()) {
        r.wait(p, r.full(r.stage), r.parity);
        __syncwarp();
        uint32_t weights = r.tiles(r.stage) + warp() / 4 * TILE_BYTES;
        uint32_t tokens = r.tiles(r.stage) + S::WEIGHTS * LINE_BYTES;
        wgmma_fence();
        UNROLL
        for (int byte = 0; byte < LINE_BYTES; byte += 32)
            wgmma(sums, describe_lines(weights + byte), describe_lines(tokens + byte));
        wgmma_commit();
        wgmma_wait<1>();
        if (k > 0)
            release_stage(r, previous);
        previous = r.stage;
    }
    __syncwarp();
    wgmma_wait<0>();
    pin(sums);
    release_stage(r, previous);
    store_strip<typename S::math>(p, {at.weight + warp() * 16, at.token}, sums);
}

/* This block's part of its cluster's tile. */
template <class S> DEVICE corner corner_of_rank(corner at)
{
    return {at.weight + (int)(blockIdx.x % S::CLUSTER) * S::WEIGHTS, at.token};
}

template <class S> DEVICE corner corner_in_cluster(const product &p, int index)
{
    return corner_of_rank<S>(corner_of<S::WEIGHTS * S::CLUSTER, S::TOKENS>(p, index));
}

template <class S> MATH_FN int cluster_tiles(const product &p)
{
    return CEIL_DIV(p.weight_rows, S::WEIGHTS * S::CLUSTER) * CEIL_DIV(p.token_rows, S::TOKENS);
}

/* Calls visit(product, corner) for tiles `first`, `first` + `stride` and so on. */
template <class S, class Visit>
DEVICE void visit_tiles(const product &p, int first, int stride, Visit visit)
{
    for (int index = first; index < cluster_tiles<S>(p); index += stride)
        visit(p, corner_in_cluster<S>(p, index));
}

/* The type of `p` picks its visit_tiles and its store_strip. */
template <class S, class Product> DEVICE void take_tiles(const Product &p)
{
    ring<S> r;
    int first = (int)(blockIdx.x / S::CLUSTER), stride = (int)(gridDim.x / S::CLUSTER);
    let_next_kernel_start();
    if (threadIdx.x < S::STAGES) {
        barrier_init(r.full(threadIdx.x), 1);
        barrier_init(r.empty(threadIdx.x), S::MULTIPLYING_WARPS * S::CLUSTER);
        publish_barriers();
    }
    if (warp() == S::MULTIPLYING_WARPS)
        prefetch_weights<S::WEIGHTS>(p, corner_in_cluster<S>(p, first).weight);
    if (S::CLUSTER > 1)
        cluster_sync();
    else
        __syncthreads();
    wait_for_previous_kernel();

    if (warp() < S::MULTIPLYING_WARPS) {
        if constexpr (S::MOVES_REGISTERS)
            take_registers<232>();
        visit_tiles<S>(p, first, stride,
                       [&](const Product &own, corner at) { multiply_tile(own, at, r); });
    } else {
        if constexpr (S::MOVES_REGISTERS)
            give_up_registers<40>();
        if (threadIdx.x == S::MULTIPLYING_WARPS * WARP)
            visit_tiles<S>(p, first, stride,
                           [&](const Product &own, corner at) { feed_tile(own, at, r); });
    }
    if (S::CLUSTER > 1)
        cluster_sync(); /* a neighbour may still signal this block's barriers */
}

/* Empty for any other architecture than sm_90a, and then it fails its check. */
template <class S> static __global__ void __launch_bounds__(S::THREADS, 1) matmul_wgmma(product p)
{
    if constexpr (HAS_WGMMA)
        take_tiles<S>(p);
    else
        follow_previous_kernel();
}

template <class S> static launch_shape resident_launch_shape(const cuda_table *t, int tiles)
{
    int resident = t->gpu->multiprocessors * (t->gpu->shared_bytes / (S::SHARED_BYTES + 512));
    dim3 grid(MIN(tiles, MAX(resident / S::CLUSTER, 1)) * S::CLUSTER);
    return {grid, S::THREADS, S::SHARED_BYTES, S::CLUSTER};
}

template <class S> static launch_shape wgmma_launch_shape(const cuda_table *t, const product &p)
{
    return resident_launch_shape<S>(t, cluster_tiles<S>(p));
}

template <class S>
static void launch_wgmma(cuda_table *t, const matmul_variant *v, const matmul_args *a)
{
    product p = product_for(t, v->name, a);
    t->gpu->base.wgmma_launches++;
    launch(&t->base, v->name, matmul_wgmma<S>, wgmma_launch_shape<S>(t, p), p);
}

/* All but its launcher. */
template <class S> constexpr matmul_variant wgmma_dimensions_of() noexcept
{
    matmul_variant v =
        variant_of<S>("wgmma-#x#-s#-c#", {S::WEIGHTS, S::TOKENS, S::STAGES, S::CLUSTER});
    v.inputs_in_flight = S::STAGES * TILE;
    v.cluster = S::CLUSTER;
    v.wgmma = true;
    return v;
}

template <class S> constexpr matmul_variant wgmma_variant() noexcept
{
    matmul_variant v = wgmma_dimensions_of<S>();
    v.launch = launch_wgmma<S>;
    return v;
}
