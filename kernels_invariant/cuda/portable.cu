/* portable-1's matmul and attention, so that a CPU's receipt replays on a GPU. */
#include "kernels_invariant/cuda/matmul_portable.cuh"

/* ---- Matmul ---- */

template <dtype TYPE, int ROWS>
static __global__ void __launch_bounds__(CHUNK_WARPS *WARP) matmul_portable(panel_product p)
{
    follow_previous_kernel();
    p.row_of = nullptr; /* as it is already; this drops the test */
    p.first_row = (int)blockIdx.x * ROWS;
    p.panel = (int)blockIdx.y;
    multiply_panel<TYPE, ROWS>(p);
}

void cuda_portable_matmul(kernel_table *t, const matmul_args *a)
{
    const matrix *m = a->weights;
    auto kernel = m->format.type == DTYPE_BF16  ? matmul_portable<DTYPE_BF16, PORTABLE_ROWS>
                  : m->format.type == DTYPE_F16 ? matmul_portable<DTYPE_F16, PORTABLE_ROWS>
                                                : matmul_portable<DTYPE_F32, PORTABLE_ROWS>;
    launch(t, "matmul", kernel, panel_launch_shape(CEIL_DIV(a->n_rows, PORTABLE_ROWS), m),
           {*m, *a, nullptr, 0, 0});
}

/* ---- Attention: one warp for each head of each row ---- */

constexpr int HEAD_WARPS = 4;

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
template <int LANE_DIMS> struct lane_partial {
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
template <int LANE_DIMS>
DEVICE void add_portable_page(const portable_attention &job, const portable_query &q, int page,
                              lane_partial<LANE_DIMS> &p)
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

template <int LANE_DIMS>
DEVICE void fold_portable(lane_partial<LANE_DIMS> &total, const lane_partial<LANE_DIMS> &segment,
                          float scale)
{
    float peak = max(total.peak, segment.peak);
    float a = exp_f32((total.peak - peak) * scale), b = exp_f32((segment.peak - peak) * scale);
    total.peak = peak;
    total.sum = fold_value(total.sum, a, segment.sum, b);
    UNROLL
    for (int i = 0; i < LANE_DIMS; i++)
        total.out[i] = fold_value(total.out[i], a, segment.out[i], b);
}

/* Left to itself, the assembler gives the wide form too few registers. */
template <int LANE_DIMS>
static __global__ void __launch_bounds__(HEAD_WARPS *WARP, LANE_DIMS > 8 ? 4 : 0)
    attention_portable(portable_attention job)
{
    follow_previous_kernel();
    const step_rows &rows = job.a.rows;
    int row = (int)blockIdx.x, head = (int)blockIdx.y * HEAD_WARPS + warp();
    row_span span = rows.spans[last_span_that(
        0, rows.n_spans, [&](int s) { return rows.spans[s].first_row <= row; })];
    if (head >= job.a.shape.heads || (unsigned)(row - span.first_row) >= (unsigned)span.n_rows)
        return;
    int position = last_key_of(job.a, span, row - span.first_row);
    portable_query q = {
        job.a.qkv + ((size_t)row * (job.a.shape.heads + 2 * job.a.shape.kv_heads) + head) *
                        job.a.shape.head_dim,
        rows.pages + span.first_page, head / (job.a.shape.heads / job.a.shape.kv_heads),
        first_key(position, job.a.window), position};
    lane_partial<LANE_DIMS> total, segment;
    for (int page = q.first / PAGE_TOKENS; page * PAGE_TOKENS <= q.last; page++) {
        add_portable_page(job, q, page, segment);
        if ((page + 1) % SEGMENT_PAGES == 0 || page == q.last / PAGE_TOKENS) {
            fold_portable(total, segment, job.scale);
            segment = {};
        }
    }
    if (job.a.sinks)
        total.sum = sum_with_sink(total.sum, total.peak, job.scale, job.a.sinks[head]);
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
    constexpr int MOST = MAX_HEAD_DIM / WARP;
    bool wide = a->shape.head_dim > MAX_HEAD_DIM / 2;
    launch(t, "attention", wide ? attention_portable<MOST> : attention_portable<MOST / 2>,
           {dim3(a->rows.n_rows, CEIL_DIV(a->shape.heads, HEAD_WARPS)), HEAD_WARPS * WARP},
           {*a, attention_scale(0, a->shape.head_dim, a->scale)});
}
