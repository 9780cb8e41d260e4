/* The matmul of a quantised matrix with few tokens, on mma.sync. It streams the codes, and widens
 * them in registers.
 *
 * A strip's steps form one chain, so a narrow matrix keeps few warps busy, and each instruction of
 * theirs counts. So two warps may share a strip, each with eight of its rows and zeros for the
 * rest. And a feeding warp starts the strip's copies, and prepares its scalings a stage ahead. Only
 * the feeder knows how scales are stored. Past the end of k it gives zeros for tokens, so every
 * stage is whole. */
#pragma once

#include "kernels_invariant/cuda/product.cuh"
#include "kernels_invariant/cuda/widening.cuh"

#include "kernels_invariant/cuda/coded_stages.h"

struct coded_dimensions {
    int weights, tokens; /* the rows of each in a thread block's tile */
    int warps[2];        /* that multiply: down the weights, and on each strip */
    int depth;           /* tiles of k in a stage */
    int stages;
};

/* The coded_shape with these members of coded_dimensions. */
#define CODED_SHAPE(...) CODED_SHAPE_OF((coded_dimensions{__VA_ARGS__}))
#define CODED_SHAPE_OF(d)                                                                          \
    coded_shape<(d).weights, (d).tokens, (d).warps[0], (d).warps[1], (d).depth, (d).stages>

template <int WEIGHTS_, int TOKENS_, int WARPS_, int HALVES_, int DEPTH_, int STAGES_>
struct coded_shape {
    using math = exact_math;
    static constexpr int WEIGHTS = WEIGHTS_, TOKENS = TOKENS_, WARPS = WARPS_;
    static constexpr int HALVES = HALVES_, DEPTH = DEPTH_, STAGES = STAGES_;
    static constexpr int STEPS = DEPTH * TILE / STEP; /* in a stage */
    static constexpr int FEEDERS = WARPS * WARP, THREADS = (HALVES + 1) * FEEDERS;
    static constexpr int STRIPS = WEIGHTS / STRIP;
    static constexpr int DOWN = STRIPS / WARPS, ACROSS = TOKENS / 8; /* a warp's fragments */
    static constexpr int TOKEN_BYTES = TOKENS * LINE_BYTES;          /* of one tile of k */
    static constexpr int RESIDENT = DOWN == 1 ? 2 : 1; /* blocks to leave registers for */
    static constexpr int SHARED_BYTES = 0;             /* the format decides */
    static_assert(TOKENS <= TILE && TOKEN_BYTES % (FEEDERS * 16) == 0, "tokens come in rounds");
    static_assert(DEPTH * MAP_TILE_BYTES <= FEEDERS * 16, "the map comes in one round");
    static_assert(STEPS <= MOST_STAGE_STEPS && (HALVES == 1 || (HALVES == 2 && DOWN == 1)));
    static_assert((DEPTH & (DEPTH - 1)) == 0, "a stage is whole units, or within one");
};

struct coded_product {
    product p;
    coded_matrix w;
    coded_stages shared;
    coded_loop loop;
};

/* What a multiplying warp and its feeder work on. `stage` counts along k, and `d` is
 * one of their strips. */
template <class S> struct coded_work {
    const coded_product &job;
    corner at;
    int own_strip;  /* the first, in the block's tile */
    int first, end; /* stages */

    __device__ __forceinline__ bool mapped() const
    {
        return job.loop == LOOP_MAPPED_INT4;
    }
    /* A strip past the matrix's end repeats the last, and is not stored. */
    __device__ __forceinline__ int strip(int d) const
    {
        return min(at.weight / STRIP + own_strip + d, job.w.strips - 1);
    }
    __device__ __forceinline__ char *tokens(unsigned stage) const
    {
        return shared_memory() + stage % S::STAGES * job.shared.stage_bytes;
    }
    __device__ __forceinline__ char *codes(unsigned stage, int d) const
    {
        return tokens(stage) + S::DEPTH * (S::TOKEN_BYTES + (own_strip + d) * job.w.tile_bytes);
    }
    __device__ __forceinline__ char *records(unsigned stage, int d) const
    {
        unsigned copy = mapped() ? 0 : stage % S::STAGES;
        return shared_memory() + job.shared.records_at +
               (copy * S::STRIPS + own_strip + d) * job.shared.units * job.w.record_bytes;
    }
    __device__ __forceinline__ char *scalings(unsigned stage, int d) const
    {
        unsigned copy = mapped() ? 0 : stage % 2;
        return shared_memory() + job.shared.scalings_at +
               (copy * S::STRIPS + own_strip + d) * job.shared.units * SCALINGS_BYTES;
    }
    __device__ __forceinline__ bool has_records(int stage) const
    {
        return mapped() ? stage == first : stage >= first && stage < end;
    }
};

/* ---- Feeding ---- */

/* As prefetch_weights. */
template <class S> DEVICE void prefetch_codes(const coded_work<S> &work)
{
    const coded_matrix &w = work.job.w;
    int first = work.first * S::DEPTH, unit = first * TILE >> w.unit_shift;
    int tiles = min((128 << 10) / S::STRIPS / w.tile_bytes, w.k_tiles - first);
    int units = work.mapped() ? w.units : (((first + tiles) * TILE - 1) >> w.unit_shift) + 1 - unit;
    if ((int)blockIdx.x >= work.job.p.prefetching_blocks || lane() >= S::DOWN)
        return;
    prefetch_to_l2(record_at(&w, work.strip(lane()), unit), units * w.record_bytes);
    prefetch_to_l2(codes_at(&w, work.strip(lane()), first), tiles * w.tile_bytes);
}

template <class S> DEVICE void copy_operands(const coded_work<S> &work, int stage)
{
    const coded_product &job = work.job;
    int k = stage * S::DEPTH, tiles = job.w.k_tiles - k, own = (int)threadIdx.x % S::FEEDERS * 16;
    uint32_t to = shared_address(work.tokens(stage)) + own;
    const char *from = line_at(job.p.tokens, job.p, work.at.token, k) + own;
    int bytes = (job.p.token_rows - work.at.token) * LINE_BYTES - own;
    UNROLL
    for (int i = 0; i < S::DEPTH; i++) {
        UNROLL
        for (int at = 0; at < S::TOKEN_BYTES; at += S::FEEDERS * 16)
            copy_async_or_zero(to + i * S::TOKEN_BYTES + at, from + i * TILE_BYTES + at,
                               i < tiles && at < bytes);
    }
    if (work.mapped() && own < S::DEPTH * MAP_TILE_BYTES)
        copy_async_or_zero(to + job.shared.map_at,
                           job.w.packed + job.w.map + k * MAP_TILE_BYTES + own,
                           own < tiles * MAP_TILE_BYTES);
    /* Any codes will do past the end. */
    bytes = min(tiles, S::DEPTH) * job.w.tile_bytes;
    UNROLL
    for (int d = 0; d < S::DOWN; d++) {
        to = shared_address(work.codes(stage, d)) + lane() * 16;
        from = codes_at(&job.w, work.strip(d), k) + lane() * 16;
        UNROLL
        for (int at = 0; at < S::DEPTH * 2 * CHUNK_BYTES; at += CHUNK_BYTES)
            copy_async_if(to + at, from + at, at < bytes);
    }
}

template <class S> DEVICE void copy_records(const coded_work<S> &work, int stage)
{
    const coded_matrix &w = work.job.w;
    int unit = stage * S::DEPTH * TILE >> w.unit_shift;
    UNROLL
    for (int d = 0; d < S::DOWN; d++) {
        uint32_t to = shared_address(work.records(stage, d));
        const char *from = record_at(&w, work.strip(d), unit);
        UNROLL_BY(1)
        for (int at = lane() * 16; at < work.job.shared.units * w.record_bytes; at += WARP * 16)
            copy_async_or_zero(to + at, from + at, at < (w.units - unit) * w.record_bytes);
    }
}

template <class S> DEVICE void prepare_scalings(const coded_work<S> &work, int stage)
{
    const coded_product &job = work.job;
    int d = lane() / 8 % S::DOWN, row = work.strip(d) * STRIP + lane() % 8;
    const char *records = work.records(stage, d);
    scaling *to = (scaling *)work.scalings(stage, d) + lane() % 8;
    static_assert(WARP / 8 % S::DOWN == 0);
    UNROLL_BY(1)
    for (int unit = lane() / 8 / S::DOWN; unit < job.shared.units; unit += WARP / 8 / S::DOWN)
        to[unit * 8] =
            scaling_from(job.w, records + unit * job.w.record_bytes, row, job.loop == LOOP_INT4);
}

/* While `stage` is multiplied. Records travel a stage early, to be prepared in time. */
template <class S> DEVICE void feed(const coded_work<S> &work, int stage)
{
    int coming = stage + S::STAGES - 1;
    if (coming >= work.first && coming < work.end)
        copy_operands(work, coming);
    if (work.has_records(coming + 1))
        copy_records(work, coming + 1);
    copy_commit();
    if (work.has_records(stage + 1))
        prepare_scalings(work, stage + 1);
}

/* ---- Multiplying ---- */

/* What a lane reads from shared memory. Each has two copies, which take turns. */
template <class S> struct step_operands {
    uint32_t tokens[2][S::ACROSS][4]; /* for two steps */
    uint4 chunks[2][S::DOWN];         /* for two or four */
    scaling scalings[2][S::DOWN][4];
    uint4 map; /* of the step after */
};

template <class S, int WORDS, bool MAPPED>
DEVICE void read_step(step_operands<S> &to, const coded_work<S> &work, int stage, int step)
{
    uint32_t tokens = shared_address(work.tokens(stage));
    uint32_t map = tokens + work.job.shared.map_at + lane() % 4 * 16;
    if (MAPPED && step == 0)
        to.map = load_shared(map);
    UNROLL
    for (int d = 0; d < S::DOWN; d++) {
        int chunk = step * WORDS / 4;
        if (step * WORDS % 4 == 0)
            to.chunks[chunk % 2][d] = load_shared(shared_address(work.codes(stage, d)) +
                                                  lane() * 16 + chunk * CHUNK_BYTES);
        uint32_t own = shared_address(work.scalings(stage, d)) + lane() / 4 * 16;
        scaling(&s)[4] = to.scalings[step % 2][d];
        s[0] = load_shared(own + (MAPPED ? to.map.x : work.job.shared.scalings_of_step[step]));
        s[1] = MAPPED ? load_shared(own + to.map.y) : s[0];
        s[2] = MAPPED ? load_shared(own + to.map.z) : s[0];
        s[3] = MAPPED ? load_shared(own + to.map.w) : s[0];
    }
    if (MAPPED && step + 1 < S::STEPS)
        to.map = load_shared(map + (step + 1) * STEP * 4);
    int k = step * STEP;
    UNROLL
    for (int j = 0; j < S::ACROSS; j++)
        if (step % 2 == 0)
            load_matrices(to.tokens[step / 2 % 2][j],
                          tokens + k / TILE * S::TOKEN_BYTES + j * 8 * LINE_BYTES +
                              2 * index_in_tile(lane() % 8, k % TILE + lane() / 8 * 8));
}

/* The steps of a stage from STEP_ on. Each asks for the next one's operands first, since there may
 * be no other warp to fill the wait. */
template <class S, int HALF, class Rule, bool MAPPED = false, int STEP_ = 0>
DEVICE void multiply_steps(float (&sums)[S::DOWN][S::ACROSS][4], step_operands<S> &from,
                           const coded_work<S> &work, int stage)
{
    constexpr int WORDS = Rule::CODES == CODES_INT4 || Rule::CODES == CODES_E2M1 ? 1 : 2;
    if constexpr (STEP_ == 0)
        read_step<S, WORDS, MAPPED>(from, work, stage, 0);
    if constexpr (STEP_ + 1 < S::STEPS)
        read_step<S, WORDS, MAPPED>(from, work, stage, STEP_ + 1);
    UNROLL
    for (int d = 0; d < S::DOWN; d++) {
        uint4 chunk = from.chunks[STEP_ * WORDS / 4 % 2][d];
        uint32_t words[] = {chunk.x, chunk.y, chunk.z, chunk.w}, a[4];
        widen_step<Rule>(a, words + STEP_ * WORDS % 4, from.scalings[STEP_ % 2][d]);
        if constexpr (S::HALVES == 2) /* and so they are never computed */
            a[1 - HALF] = a[3 - HALF] = 0;
        UNROLL
        for (int j = 0; j < S::ACROSS; j++) {
            const uint32_t *b = from.tokens[STEP_ / 2 % 2][j] + STEP_ % 2 * 2;
            mma(sums[d][j], a, b[0], b[1]);
        }
    }
    if constexpr (STEP_ + 1 < S::STEPS)
        multiply_steps<S, HALF, Rule, MAPPED, STEP_ + 1>(sums, from, work, stage);
}

template <class S, int HALF>
DEVICE void multiply_stage(float (&sums)[S::DOWN][S::ACROSS][4], const coded_work<S> &work,
                           int stage)
{
    step_operands<S> from;
    if (work.job.loop == LOOP_INT4)
        multiply_steps<S, HALF, paired_rule>(sums, from, work, stage);
    else if (work.job.loop == LOOP_E4M3)
        multiply_steps<S, HALF, float_rule<CODES_E4M3>>(sums, from, work, stage);
    else if (work.job.loop == LOOP_E2M1)
        multiply_steps<S, HALF, float_rule<CODES_E2M1>>(sums, from, work, stage);
    else if (work.job.loop == LOOP_INT8)
        multiply_steps<S, HALF, integer_rule<CODES_INT8>>(sums, from, work, stage);
    else
        multiply_steps<S, HALF, integer_rule<CODES_INT4>, true>(sums, from, work, stage);
}

/* Gives the first warp of each strip the other's sums, through the stage that would come next. */
template <class S>
DEVICE void join_halves(float (&sums)[S::ACROSS][4], const coded_work<S> &work, int role)
{
    float2 *lower = (float2 *)work.tokens(work.end) + work.own_strip * S::ACROSS * WARP + lane();
    UNROLL
    for (int j = 0; j < S::ACROSS; j++)
        if (role == 1)
            lower[j * WARP] = {sums[j][2], sums[j][3]};
    __syncthreads();
    UNROLL
    for (int j = 0; j < S::ACROSS; j++)
        sums[j][2] = lower[j * WARP].x, sums[j][3] = lower[j * WARP].y;
}

template <class S>
DEVICE coded_work<S> coded_work_at(const coded_product &job, corner at, int first, int end)
{
    return {job, at, warp() % S::WARPS * S::DOWN, first, end};
}

/* Into `p`'s output. Its type picks its store_strip. */
template <class S, class Product>
DEVICE void multiply_stages(const coded_work<S> &work, const Product &p)
{
    int role = warp() / S::WARPS, first = work.first, end = work.end;
    bool feeds = role == S::HALVES;
    float sums[S::DOWN][S::ACROSS][4] = {};
    UNROLL_BY(1)
    for (int stage = first - S::STAGES; stage < end; stage++) {
        copy_wait<S::STAGES - 2>();
        __syncthreads(); /* it has arrived and is prepared, and the one before is done with */
        if (feeds)
            feed(work, stage);
        else if (stage >= first && (S::HALVES == 1 || role == 0))
            multiply_stage<S, 0>(sums, work, stage);
        else if (stage >= first)
            multiply_stage<S, S::HALVES - 1>(sums, work, stage);
    }
    if constexpr (S::HALVES == 2)
        join_halves(sums[0], work, role);
    if (role)
        return;
    UNROLL
    for (int d = 0; d < S::DOWN; d++)
        store_strip<typename S::math>(
            p, {work.at.weight + (work.own_strip + d) * STRIP, work.at.token}, sums[d]);
}

/* Stages `first` to `end` - 1 of this block's tile. */
template <class S>
DEVICE void multiply_codes(const coded_product &job, const product &p, int first, int end)
{
    coded_work<S> work =
        coded_work_at<S>(job, corner_of<S::WEIGHTS, S::TOKENS>(p, (int)blockIdx.x), first, end);
    let_next_kernel_start();
    if (warp() / S::WARPS == S::HALVES)
        prefetch_codes(work);
    wait_for_previous_kernel();
    multiply_stages(work, p);
}

template <class S>
static __global__ void __launch_bounds__(S::THREADS, S::RESIDENT) matmul_coded(coded_product job)
{
    multiply_codes<S>(job, job.p, 0, CEIL_DIV(job.w.k_tiles, S::DEPTH));
}

template <class S>
static coded_product coded_product_for(const cuda_table *t, const char *name, const matmul_args *a)
{
    coded_matrix w = coded_matrix_of(a->weights);
    return {product_for(t, name, a), w,
            coded_stages_for(&w, S::WEIGHTS, S::TOKENS, S::DEPTH, S::STAGES), loop_for(&w.format)};
}

template <class S> static launch_shape coded_launch_shape(const coded_product &job)
{
    dim3 grid(CEIL_DIV(job.p.weight_rows, S::WEIGHTS) * CEIL_DIV(job.p.token_rows, S::TOKENS));
    return {grid, S::THREADS, job.shared.end, 1, true};
}

template <class S>
static void launch_coded(cuda_table *t, const matmul_variant *v, const matmul_args *a)
{
    coded_product job = coded_product_for<S>(t, v->name, a);
    launch(&t->base, v->name, matmul_coded<S>, coded_launch_shape<S>(job), job);
}

/* All but its launcher. */
template <class S> constexpr matmul_variant coded_dimensions_of() noexcept
{
    matmul_variant v = variant_of<S>(
        "codes-#x#-w#x#-d#-s#", {S::WEIGHTS, S::TOKENS, S::WARPS, S::HALVES, S::DEPTH, S::STAGES});
    v.inputs_in_flight = S::STAGES * S::DEPTH * TILE;
    v.stages = S::STAGES;
    v.warps = S::WARPS * S::HALVES;
    return v;
}

template <class S> constexpr matmul_variant coded_variant() noexcept
{
    matmul_variant v = coded_dimensions_of<S>();
    v.launch = launch_coded<S>;
    return v;
}
