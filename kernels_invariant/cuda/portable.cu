/* portable-1's matmul and attention, so that a CPU's receipt replays on a GPU. */
#include "kernels_invariant/cuda/launch.cuh"
#include "kernels_invariant/math/layer.h"

/* ---- Matmul: a thread block takes a panel and ROWS rows, its warps a chunk of k each ---- */

constexpr int CHUNK_WARPS = 4;

struct panel_product {
    matrix m;
    matmul_args a;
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
            size_t row = min((int)blockIdx.x * ROWS + r, p.a.n_rows - 1);
            mine.inputs[k][r] = ((const float *)p.a.in)[row * p.m.inputs + start + k];
        }
    }
}

/* A lane has two neighbouring columns of the panel. */
template <dtype TYPE, int ROWS>
DEVICE void multiply_chunk(const panel_product &p, chunk_memory<ROWS> &mine, int start, int count)
{
    size_t first_pair = ((size_t)blockIdx.y * p.m.inputs + start) * (PANEL / 2) + lane();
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
    int pair = (int)blockIdx.y * (PANEL / 2) + lane(), outputs = p.m.outputs;
    auto biased = [&](float y, int index) { return p.m.bias ? y + p.m.bias[index] : y; };
    if (p.m.gated && pair < outputs)
        store_output(p, row, pair,
                     silu_gate(biased(total.x, pair), biased(total.y, outputs + pair)));
    if (!p.m.gated && 2 * pair < outputs)
        store_output(p, row, 2 * pair, biased(total.x, 2 * pair));
    if (!p.m.gated && 2 * pair + 1 < outputs)
        store_output(p, row, 2 * pair + 1, biased(total.y, 2 * pair + 1));
}

template <dtype TYPE, int ROWS>
static __global__ void __launch_bounds__(CHUNK_WARPS *WARP) matmul_portable(panel_product p)
{
    constexpr int OWN_ROWS = ROWS / CHUNK_WARPS; /* whose chunks this warp adds up */
    follow_previous_kernel();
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
        int row = (int)blockIdx.x * ROWS + warp() * OWN_ROWS + r;
        if (row < p.a.n_rows)
            store_pair(p, row, totals[r]);
    }
}

constexpr int PORTABLE_ROWS = 8;

void cuda_portable_matmul(kernel_table *t, const matmul_args *a)
{
    const matrix *m = a->weights;
    auto kernel = m->format.type == DTYPE_BF16  ? matmul_portable<DTYPE_BF16, PORTABLE_ROWS>
                  : m->format.type == DTYPE_F16 ? matmul_portable<DTYPE_F16, PORTABLE_ROWS>
                                                : matmul_portable<DTYPE_F32, PORTABLE_ROWS>;
    dim3 grid(CEIL_DIV(a->n_rows, PORTABLE_ROWS), packed_rows(m) / PANEL);
    launch(t, "matmul", kernel,
           {grid, CHUNK_WARPS * WARP, CHUNK_WARPS * (int)sizeof(chunk_memory<PORTABLE_ROWS>)},
           {*m, *a});
}

/* ---- Attention: one warp for each head of each row ---- */

constexpr int HEAD_WARPS = 4, LANE_DIMS = MAX_HEAD_DIM / WARP;

struct portable_attention {
    attention_args a;
    float scale;
};

struct portable_query {
    const float *q;
    const int32_t *pages;
    int kv_head, first, last; /* the keys that it sees, both included */
};

/* Lane l has dimensions l, l + 32 and so on. */
struct lane_partial {
    float peak = EMPTY_PEAK, sum = 0.0f, out[LANE_DIMS] = {};
};

DEVICE float score_key(const portable_attention &job, const portable_query &q,
                       const uint16_t *cached, int page, int slot)
{
    int key = page * PAGE_TOKENS + slot;
    if (key < q.first || key > q.last)
        return -INFINITY;
    float score = 0.0f;
    UNROLL_BY(8)
    for (int d = 0; d < job.a.shape.head_dim; d++)
        score = fmaf(
            q.q[d],
            widen_f16(cached[kv_index(false, job.a.shape.head_dim, q.kv_head, false, slot, d)]),
            score);
    return score;
}

/* Keys that the query does not see are skipped: they could change only the sign of a zero. */
DEVICE void add_portable_page(const portable_attention &job, const portable_query &q, int page,
                              lane_partial &p)
{
    auto *cached =
        (const uint16_t *)((char *)job.a.cache.base + q.pages[page] * job.a.cache.stride);
    float low = score_key(job, q, cached, page, lane()),
          high = score_key(job, q, cached, page, WARP + lane());
    float peak = max(p.peak, warp_max(max(low, high)));
    float factor = exp_f32((p.peak - peak) * job.scale);
    low = exp_f32((low - peak) * job.scale);
    high = exp_f32((high - peak) * job.scale);
    p.peak = peak;
    p.sum = fmaf(p.sum, factor, warp_sum(low + high));
    UNROLL
    for (int i = 0; i < LANE_DIMS; i++)
        p.out[i] *= factor;

    int last_slot = min(q.last - page * PAGE_TOKENS, PAGE_TOKENS - 1);
    for (int slot = max(q.first - page * PAGE_TOKENS, 0); slot <= last_slot; slot++) {
        float weight = __shfl_sync(ALL_LANES, slot < WARP ? low : high, slot % WARP);
        const uint16_t *value =
            cached + kv_index(false, job.a.shape.head_dim, q.kv_head, true, slot, 0);
        UNROLL
        for (int i = 0; i < LANE_DIMS; i++)
            if (i * WARP + lane() < job.a.shape.head_dim)
                p.out[i] = fmaf(weight, widen_f16(value[i * WARP + lane()]), p.out[i]);
    }
}

DEVICE void fold_portable(lane_partial &total, const lane_partial &segment, float scale)
{
    float peak = max(total.peak, segment.peak);
    float a = exp_f32((total.peak - peak) * scale), b = exp_f32((segment.peak - peak) * scale);
    total.peak = peak;
    total.sum = fold_value(total.sum, a, segment.sum, b);
    UNROLL
    for (int i = 0; i < LANE_DIMS; i++)
        total.out[i] = fold_value(total.out[i], a, segment.out[i], b);
}

static __global__ void __launch_bounds__(HEAD_WARPS *WARP)
    attention_portable(portable_attention job)
{
    follow_previous_kernel();
    const step_rows &rows = job.a.rows;
    int row = (int)blockIdx.x, head = (int)blockIdx.y * HEAD_WARPS + warp();
    row_span span = rows.spans[last_span_that(
        0, rows.n_spans, [&](int s) { return rows.spans[s].first_row <= row; })];
    if (head >= job.a.shape.heads || (unsigned)(row - span.first_row) >= (unsigned)span.n_rows)
        return;
    int position = span.first_position + row - span.first_row;
    portable_query q = {
        job.a.qkv + ((size_t)row * (job.a.shape.heads + 2 * job.a.shape.kv_heads) + head) *
                        job.a.shape.head_dim,
        rows.pages + span.first_page, head / (job.a.shape.heads / job.a.shape.kv_heads),
        first_key(position, job.a.window), position};
    lane_partial total, segment;
    for (int page = q.first / PAGE_TOKENS; page * PAGE_TOKENS <= q.last; page++) {
        add_portable_page(job, q, page, segment);
        if ((page + 1) % SEGMENT_PAGES == 0 || page == q.last / PAGE_TOKENS) {
            fold_portable(total, segment, job.scale);
            segment = {};
        }
    }
    size_t first = ((size_t)row * job.a.shape.heads + head) * job.a.shape.head_dim;
    UNROLL
    for (int i = 0; i < LANE_DIMS; i++) {
        int d = i * WARP + lane();
        float y = normalise(total.out[i], total.sum);
        if (d < job.a.shape.head_dim)
            ((float *)job.a.out)[first + d] =
                job.a.gate ? sigmoid_gate(job.a.gate[first + d], y) : y;
    }
}

void cuda_portable_attention(kernel_table *t, const attention_args *a)
{
    launch(t, "attention", attention_portable,
           {dim3(a->rows.n_rows, CEIL_DIV(a->shape.heads, HEAD_WARPS)), HEAD_WARPS * WARP},
           {*a, attention_scale(0, a->shape.head_dim, a->scale)});
}
