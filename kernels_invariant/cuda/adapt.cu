/* What LoRA adapters add to a matrix's products, for every profile.
 *
 * A thread block looks at a window of 32 rows, and cuts it into groups: up to 8 rows of one
 * adapter. The blocks along y share a window's groups, so no grid depends on the rows' adapters.
 * No kernel writes those or the factors, so both are fetched while the kernel before still runs. */
#include "kernels_invariant/cuda/launch.cuh"
#include "kernels_invariant/math/adapt_work.h"

constexpr int GROUP_ROWS = 8;
constexpr int EXPAND_THREADS = 256;
constexpr int INPUT_STRIDE = PRODUCT_CHUNK + 4; /* the two halves of a warp use different banks */

static_assert(2 * FACTOR_BAND == WARP, "half a warp takes a band");

struct adapting {
    adapt_args a;
    adaptation with;
    chain_layout chains;
};

struct row_group {
    low_rank factors;
    int n, rows[GROUP_ROWS]; /* those past n repeat the last */
    unsigned bits;           /* of those, in the window */
};

DEVICE float factor_value(float value)
{
    return value;
}

DEVICE float factor_value(uint16_t value)
{
    return bf16_value(value);
}

/* Calls `take` for each of this block's groups whose rank is above `least`, with every thread. */
template <class Take>
DEVICE void each_group(const adapting &job, int projection, int least, Take take)
{
    let_next_kernel_start();
    int window = (int)blockIdx.z * WARP;
    int own = window + lane() < job.a.n_rows ? job.a.adapters[window + lane()] : NO_ADAPTER;
    unsigned left = __ballot_sync(ALL_LANES, own != NO_ADAPTER);
    for (unsigned turn = 0; left; turn++) {
        int adapter = __shfl_sync(ALL_LANES, own, __ffs((int)left) - 1);
        unsigned same = __ballot_sync(ALL_LANES, own == adapter) & left, rest = same;
        row_group g;
        UNROLL
        for (int r = 0; r < GROUP_ROWS; r++) {
            g.rows[r] = rest ? window + __ffs((int)rest) - 1 : g.rows[max(r - 1, 0)];
            rest &= rest - 1;
        }
        g.bits = same ^ rest;
        g.n = __popc(g.bits);
        left ^= g.bits;
        if (turn % gridDim.y != blockIdx.y)
            continue;
        g.factors = job.with.factors[adapter * job.with.n_projections + projection];
        if (g.factors.rank > least)
            take(g);
    }
    wait_for_previous_kernel();
}

/* ---- A x: one warp takes a chunk of a band. A lane has one output, for half of the rows ---- */

/* Stored is a factor's type, and an operand's. */
template <class Stored> DEVICE float input_at(const adapting &job, int row, int k)
{
    size_t at = sizeof(Stored) == sizeof(float) ? (size_t)row * job.with.inputs + k
                                                : tiled_index(job.with.inputs, row, k);
    return factor_value(((const Stored *)job.a.in)[at]);
}

template <class Stored>
DEVICE void stage_chunk(const adapting &job, const row_group &g, const Stored *from, int k, int n,
                        float *x, Stored *band)
{
    constexpr int COPIED = 16 / sizeof(Stored);
    if (lane() == 0)
        prefetch_to_l2(from, n * FACTOR_BAND * (int)sizeof(Stored));
    wait_for_previous_kernel();
    for (int i = lane() * COPIED; i < n * FACTOR_BAND; i += WARP * COPIED)
        copy_async_if(shared_address(band + i), from + i, true);
    copy_commit();
    UNROLL_BY(4)
    for (int i = lane(); i < n; i += WARP) {
        UNROLL
        for (int r = 0; r < GROUP_ROWS; r++)
            x[r * INPUT_STRIDE + i] = input_at<Stored>(job, g.rows[r], k + i);
    }
    copy_wait<0>();
    __syncwarp();
}

template <class Stored>
static __global__ void __launch_bounds__(WARP, 16) adapt_shrink(adapting job)
{
    constexpr int OWN = GROUP_ROWS / 2;
    int chunk = (int)blockIdx.x % job.chains.chunks, k = chunk * PRODUCT_CHUNK;
    int n = min(job.with.inputs - k, (int)PRODUCT_CHUNK);
    int column = lane() % FACTOR_BAND, half = lane() / FACTOR_BAND;
    adapt_piece piece =
        adapt_piece_at(&job.with, ALONG_RANK, FACTOR_BAND, (int)blockIdx.x / job.chains.chunks);
    float *staged = (float *)shared_memory();
    Stored *band = (Stored *)(staged + GROUP_ROWS * INPUT_STRIDE);
    const float *x = staged + half * OWN * INPUT_STRIDE;
    each_group(job, piece.projection, piece.start, [&](const row_group &g) {
        const Stored *a = (const Stored *)g.factors.a;
        stage_chunk(job, g, a + factor_index(job.with.inputs, piece.start, k), k, n, staged, band);
        float sums[OWN] = {};
        int i = 0;
        UNROLL_BY(4)
        for (; i + 4 <= n; i += 4) {
            float w[4];
            UNROLL
            for (int j = 0; j < 4; j++)
                w[j] = factor_value(band[(i + j) * FACTOR_BAND + column]);
            UNROLL
            for (int r = 0; r < OWN; r++) {
                float4 in = *(const float4 *)(x + r * INPUT_STRIDE + i);
                sums[r] = fmaf(w[1], in.y, fmaf(w[0], in.x, sums[r]));
                sums[r] = fmaf(w[3], in.w, fmaf(w[2], in.z, sums[r]));
            }
        }
        for (; i < n; i++) {
            UNROLL
            for (int r = 0; r < OWN; r++)
                sums[r] = fmaf(factor_value(band[i * FACTOR_BAND + column]),
                               x[r * INPUT_STRIDE + i], sums[r]);
        }
        UNROLL
        for (int r = 0; r < OWN; r++)
            if (half * OWN + r < g.n)
                ((float *)job.a.work)[chain_index(job.chains, half ? g.rows[OWN + r] : g.rows[r],
                                                  chunk, piece.column + piece.start + column)] =
                    sums[r];
        __syncwarp();
    });
}

/* ---- Times B: a thread has one output, for all of a group's rows ---- */

/* shrunk[j][r] = element j of A x, for row r. */
DEVICE void add_chunks(const adapting &job, const row_group &g, int column, float *shrunk)
{
    constexpr int BATCH = 16; /* chunks whose loads are in flight together */
    static_assert(EXPAND_THREADS == GROUP_ROWS * WARP, "a warp takes a row");
    unsigned rest = g.bits; /* to index `rows` would put the group in local memory */
    for (int r = min(warp(), g.n - 1); r > 0; r--)
        rest &= rest - 1;
    int row = (int)blockIdx.z * WARP + __ffs((int)rest) - 1;
    for (int j = lane(); j < g.factors.rank; j += WARP) {
        const float *chain =
            (const float *)job.a.work + chain_index(job.chains, row, 0, column + j);
        float sum = 0.0f;
        for (int first = 0; first < job.chains.chunks; first += BATCH) {
            float values[BATCH];
            UNROLL
            for (int i = 0; i < BATCH; i++)
                values[i] = chain[min(first + i, job.chains.chunks - 1) * job.chains.columns];
            settle(values);
            UNROLL
            for (int i = 0; i < BATCH; i++)
                if (first + i < job.chains.chunks)
                    sum = first + i ? sum + values[i] : values[i];
        }
        shrunk[j * GROUP_ROWS + warp()] = sum;
    }
}

template <class Stored>
static __global__ void __launch_bounds__(EXPAND_THREADS, 2) adapt_expand(adapting job)
{
    adapt_piece piece = adapt_piece_at(&job.with, ALONG_OUTPUTS, EXPAND_THREADS, (int)blockIdx.x);
    int output = piece.start + (int)threadIdx.x;
    bool has_output = output < piece.outputs;
    float *shrunk = (float *)shared_memory(), *y = job.a.y + piece.first + output;
    each_group(job, piece.projection, 0, [&](const row_group &g) {
        int rank = g.factors.rank;
        const Stored *b = (const Stored *)g.factors.b + factor_index(rank, output, 0);
        if (has_output && output % FACTOR_BAND == 0)
            prefetch_to_l2(b, rank * FACTOR_BAND * (int)sizeof(Stored));
        wait_for_previous_kernel();
        float before[GROUP_ROWS], sums[GROUP_ROWS] = {};
        UNROLL
        for (int r = 0; r < GROUP_ROWS; r++)
            before[r] = has_output && r < g.n ? y[(size_t)g.rows[r] * job.with.outputs] : 0.0f;
        add_chunks(job, g, piece.column, shrunk);
        __syncthreads();
        UNROLL_BY(8)
        for (int j = 0; j < (has_output ? rank : 0); j++) {
            float w = factor_value(b[j * FACTOR_BAND]);
            const float4 *both = (const float4 *)(shrunk + j * GROUP_ROWS);
            float4 low = both[0], high = both[1];
            float in[GROUP_ROWS] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
            UNROLL
            for (int r = 0; r < GROUP_ROWS; r++)
                sums[r] = fmaf(w, in[r], sums[r]);
        }
        UNROLL
        for (int r = 0; r < GROUP_ROWS; r++)
            if (has_output && r < g.n)
                y[(size_t)g.rows[r] * job.with.outputs] = fmaf(g.factors.scale, sums[r], before[r]);
        __syncthreads();
    });
}

size_t cuda_adapt_work_bytes(const kernel_table *t, const adaptation *with)
{
    return chains_bytes(t, with);
}

/* Few rows get a block for each group that they may have. Many are mostly prompts, whose windows
 * have one adapter. */
static int blocks_for_a_window(const adapt_args *a)
{
    constexpr int FEW_ROWS = 2 * WARP, MOST = 16;
    int rows = MIN(a->n_rows, WARP);
    int groups = MIN(rows, a->with->n_adapters + (rows - 1) / GROUP_ROWS);
    return MIN(groups, a->n_rows <= FEW_ROWS ? MOST : WARP / GROUP_ROWS);
}

template <class Stored> static void launch_stages(kernel_table *t, const adapt_args *a)
{
    constexpr int SHRINK_BYTES =
        GROUP_ROWS * INPUT_STRIDE * sizeof(float) + PRODUCT_CHUNK * FACTOR_BAND * sizeof(Stored);
    adapting job = {*a, *a->with, chain_layout_of(a->with)};
    int shrinks = job.chains.chunks * adapt_pieces(a->with, ALONG_RANK, FACTOR_BAND);
    int expands = adapt_pieces(a->with, ALONG_OUTPUTS, EXPAND_THREADS);
    int expand_bytes = MIN(job.chains.columns, (int)MAX_RANK) * GROUP_ROWS * (int)sizeof(float);
    int across = blocks_for_a_window(a), windows = CEIL_DIV(a->n_rows, WARP);
    launch(t, "adapt_shrink", adapt_shrink<Stored>,
           {dim3(shrinks, across, windows), WARP, SHRINK_BYTES}, job);
    launch(t, "adapt_expand", adapt_expand<Stored>,
           {dim3(expands, across, windows), EXPAND_THREADS, expand_bytes}, job);
}

void cuda_adapt(kernel_table *t, const adapt_args *a)
{
    (uses_tiles(t) ? launch_stages<uint16_t> : launch_stages<float>)(t, a);
}
