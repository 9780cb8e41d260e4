/* Attention under the tensor profiles. Prefill walks a row's segments, and decode spreads them over
 * thread blocks; both fold them in rising order.
 *
 * Grids depend on the counts of rows and spans alone, so that a recorded step can be replayed at
 * any context length. */
#include "kernels_invariant/cuda/attention_block.cuh"

/* ---- Prefill ---- */

/* A block's rows are (token, head) pairs of one KV head, so that the whole group shares its loads.
 * At a head size of 128 it takes 96 KiB: any GPU holds one, and an H100 two. */
constexpr int PREFILL_WARPS = 4, PREFILL_STAGES = 2, PREFILL_ROWS = PREFILL_WARPS * 16;

template <int DIM>
constexpr int PREFILL_SHARED_BYTES = PREFILL_STAGES * KV_STAGE_BYTES<DIM> + PREFILL_ROWS * DIM * 4;

/* Numbers the tiles of rows, without a running sum: this leaves each span enough, and at most one
 * to spare. For the span after the last, it is their count. */
MATH_FN int first_tile_of(int span, int first_row, int n_decodes, int group)
{
    return (first_row - n_decodes) * group / PREFILL_ROWS + span - n_decodes;
}

/* The fold of the finished segments. Its outputs are in shared memory, each thread's its own. */
struct folded {
    float peak[2], sum[2];
    float4 *out; /* fragment j is out[j * WARP] */
};

template <int N> DEVICE void keep_folded(folded &total, const softmax_state<N> &state)
{
    total = {{state.peak[0], state.peak[1]}, {state.sum[0], state.sum[2]}, total.out};
    UNROLL
    for (int j = 0; j < N; j++)
        total.out[j * WARP] = {state.out[j][0], state.out[j][1], state.out[j][2], state.out[j][3]};
}

template <int N> DEVICE void fold_into(softmax_state<N> &state, folded &total, float scale)
{
    float2 f[2];
    UNROLL
    for (int half = 0; half < 2; half++) {
        f[half] = fold_factors(total.peak[half], state.peak[half], scale);
        state.peak[half] = total.peak[half];
        state.sum[2 * half] =
            fold_value(total.sum[half], f[half].x, state.sum[2 * half], f[half].y);
    }
    UNROLL
    for (int j = 0; j < N; j++) {
        float4 kept = total.out[j * WARP];
        const float values[4] = {kept.x, kept.y, kept.z, kept.w};
        UNROLL
        for (int i = 0; i < 4; i++)
            state.out[j][i] = fold_value(values[i], f[i / 2].x, state.out[j][i], f[i / 2].y);
    }
}

/* The state of all the keys, for two halves at these positions. */
template <int DIM>
DEVICE softmax_state<DIM / 8> walk_keys(const attention_job &job, const key_range &keys,
                                        const uint32_t (&q)[DIM / 16][4], const int positions[2])
{
    auto stage_of = [](unsigned block) {
        return shared_address(shared_memory()) + block % PREFILL_STAGES * KV_STAGE_BYTES<DIM>;
    };
    auto *outputs = (float4 *)(shared_memory() + PREFILL_STAGES * KV_STAGE_BYTES<DIM>);
    folded total = {{}, {}, outputs + warp() * (DIM / 8) * WARP + lane()};
    softmax_state<DIM / 8> state;
    int first = keys.begin / PAGE_TOKENS, last = (keys.end - 1) / PAGE_TOKENS;
    for (int block = first; block < first + PREFILL_STAGES - 1; block++)
        load_block<DIM, PREFILL_WARPS * WARP>(stage_of(block), job, keys, block);
    for (int block = first;; block++) {
        copy_wait<PREFILL_STAGES - 2>();
        __syncthreads(); /* this block has arrived, and every warp has left the one before */
        int ahead = block + PREFILL_STAGES - 1;
        load_block<DIM, PREFILL_WARPS * WARP>(stage_of(ahead), job, keys, ahead);

        float scores[KEY_FRAGMENTS][4] = {};
        uint32_t weights[KEY_STEPS][4];
        score_keys<DIM>(scores, q, stage_of(block), 0);
        UNROLL
        for (int half = 0; half < 2; half++) {
            hide_unseen_keys(scores, half, block, positions[half], job.a.window);
            weigh_block(state, weights, scores, half, job.scale);
        }
        add_values(state, weights, stage_of(block) + VALUES_OFFSET<DIM>, 0);

        if (block < last && (block + 1) % SEGMENT_PAGES)
            continue;
        if (block / SEGMENT_PAGES > first / SEGMENT_PAGES)
            fold_into(state, total, job.scale);
        if (block == last)
            return state;
        keep_folded(total, state);
        state = {};
    }
}

/* The tiles with most keys start first, so that short ones fill the end. */
template <int DIM>
static __global__ void __launch_bounds__(PREFILL_WARPS *WARP, 2)
    attention_prefill(attention_job job)
{
    follow_previous_kernel();
    const step_rows &rows = job.a.rows;
    int tile = (int)(gridDim.x - 1 - blockIdx.x) / job.kv_heads,
        kv_head = (int)blockIdx.x % job.kv_heads;
    auto first_tile = [&](int s) {
        return first_tile_of(s, rows.spans[s].first_row, rows.n_decodes, job.group);
    };
    int s =
        last_span_that(rows.n_decodes, rows.n_spans, [&](int i) { return first_tile(i) <= tile; });
    row_span span = rows.spans[s];
    int first = (tile - first_tile(s)) * PREFILL_ROWS, count = span.n_rows * job.group;
    if (first >= count)
        return;

    uint32_t q[DIM / 16][4];
    int pairs[2], positions[2];
    UNROLL
    for (int half = 0; half < 2; half++) {
        pairs[half] = first + warp() * 16 + half * 8 + lane() / 4;
        int token = min(pairs[half], count - 1) / job.group;
        positions[half] = span.first_position + token;
        load_query<DIM>(q, half, job, span.first_row + token,
                        kv_head * job.group + pairs[half] % job.group);
    }
    key_range keys = {rows.pages + span.first_page, kv_head,
                      first_key(span.first_position + first / job.group, job.a.window),
                      span.first_position + (min(first + PREFILL_ROWS, count) - 1) / job.group + 1};
    softmax_state<DIM / 8> state = walk_keys<DIM>(job, keys, q, positions);
    UNROLL
    for (int half = 0; half < 2; half++)
        if (pairs[half] < count)
            store_half(state, half, job.a.out, job.heads * DIM,
                       span.first_row + pairs[half] / job.group,
                       (kv_head * job.group + pairs[half] % job.group) * DIM);
}

/* ---- Decode ---- */

/* A block takes up to eight heads of one KV head, as the rows of half 0. A chain over keys cannot
 * be split, so its warps share out the keys only to score them. Each then weighs them all, and
 * adds up a quarter of the dimensions. */
constexpr int DECODE_WARPS = KEY_STEPS, DECODE_STAGES = 3, DECODE_HEADS = 8;

template <int DIM>
constexpr int DECODE_SHARED_BYTES = DECODE_STAGES * KV_STAGE_BYTES<DIM> + KEY_FRAGMENTS * WARP * 8;

DEVICE bool is_one_segment(int begin, int end)
{
    return begin / SEGMENT_KEYS == (end - 1) / SEGMENT_KEYS;
}

template <int DIM>
DEVICE float *partial_of(const attention_job &job, int span, int head, int segment)
{
    return job.partials +
           (((size_t)span * job.heads + head) * job.segments + segment) * (DIM + PARTIAL_EXTRA);
}

template <int DIM, int N> DEVICE void store_partial(const softmax_state<N> &state, float *partial)
{
    if (warp() == 0 && lane() % 4 == 0)
        *(float2 *)(partial + DIM) = {state.peak[0], state.sum[0]};
    UNROLL
    for (int j = 0; j < N; j++)
        ((float2 *)partial)[(warp() * N + j) * 4 + lane() % 4] = {state.out[j][0], state.out[j][1]};
}

template <int DIM, int N>
DEVICE void add_decode_block(softmax_state<N> &state, const attention_job &job,
                             const uint32_t (&q)[DIM / 16][4], uint32_t stage, int block,
                             int position)
{
    auto *exchange = (float2 *)(shared_memory() + DECODE_STAGES * KV_STAGE_BYTES<DIM>)+lane();
    float mine[2][4] = {}, scores[KEY_FRAGMENTS][4] = {};
    uint32_t weights[KEY_STEPS][4] = {};
    score_keys<DIM>(mine, q, stage, warp() * 16);
    UNROLL
    for (int j = 0; j < 2; j++)
        exchange[(2 * warp() + j) * WARP] = {mine[j][0], mine[j][1]};
    __syncthreads();
    UNROLL
    for (int j = 0; j < KEY_FRAGMENTS; j++) {
        float2 pair = exchange[j * WARP];
        scores[j][0] = pair.x, scores[j][1] = pair.y;
    }
    hide_unseen_keys(scores, 0, block, position, job.a.window);
    weigh_block(state, weights, scores, 0, job.scale);
    add_values(state, weights, stage + VALUES_OFFSET<DIM>, warp() * N * 8);
}

/* A thread block takes every gridDim.z-th segment. */
DEVICE int next_decode_block(int block)
{
    return block + 1 + ((block + 1) % SEGMENT_PAGES ? 0 : (int)(gridDim.z - 1) * SEGMENT_PAGES);
}

/* Grid: heads, spans, segments. A sequence of one segment needs no fold. */
template <int DIM>
static __global__ void __launch_bounds__(DECODE_WARPS *WARP) attention_decode(attention_job job)
{
    constexpr int N = DIM / DECODE_WARPS / 8;
    follow_previous_kernel();
    row_span span = job.a.rows.spans[job.first_span + blockIdx.y];
    int kv_head = (int)blockIdx.x % job.kv_heads, position = span.first_position;
    int in_group = (int)blockIdx.x / job.kv_heads * DECODE_HEADS + lane() / 4;
    int head = kv_head * job.group + min(in_group, job.group - 1);
    key_range keys = {job.a.rows.pages + span.first_page, kv_head,
                      first_key(position, job.a.window), position + 1};
    int block = max(keys.begin / PAGE_TOKENS,
                    (keys.begin / SEGMENT_KEYS + (int)blockIdx.z) * SEGMENT_PAGES);
    if (block * PAGE_TOKENS >= keys.end)
        return;

    auto stage_of = [](unsigned turn) {
        return shared_address(shared_memory()) + turn % DECODE_STAGES * KV_STAGE_BYTES<DIM>;
    };
    int ahead = block;
    for (int turn = 0; turn < DECODE_STAGES - 1; turn++, ahead = next_decode_block(ahead))
        load_block<DIM, DECODE_WARPS * WARP>(stage_of(turn), job, keys, ahead);
    uint32_t q[DIM / 16][4] = {};
    load_query<DIM>(q, 0, job, span.first_row, head);
    softmax_state<N> state;
    for (int turn = 0; block * PAGE_TOKENS < keys.end; turn++, block = next_decode_block(block)) {
        copy_wait<DECODE_STAGES - 2>();
        __syncthreads(); /* this block has arrived, and every warp has left the one before */
        load_block<DIM, DECODE_WARPS * WARP>(stage_of(turn + DECODE_STAGES - 1), job, keys, ahead);
        ahead = next_decode_block(ahead);
        add_decode_block<DIM>(state, job, q, stage_of(turn), block, position);

        if (block < position / PAGE_TOKENS && (block + 1) % SEGMENT_PAGES)
            continue;
        if (in_group < job.group && is_one_segment(keys.begin, keys.end))
            store_half(state, 0, job.a.out, job.heads * DIM, span.first_row,
                       head * DIM + warp() * N * 8);
        else if (in_group < job.group)
            store_partial<DIM>(state,
                               partial_of<DIM>(job, (int)blockIdx.y, head, block / SEGMENT_PAGES));
        state = {};
    }
}

/* Grid: heads, spans; one thread a dimension. */
template <int DIM> static __global__ void __launch_bounds__(DIM) attention_fold(attention_job job)
{
    follow_previous_kernel();
    row_span span = job.a.rows.spans[job.first_span + blockIdx.y];
    int head = (int)blockIdx.x, begin = first_key(span.first_position, job.a.window);
    if (is_one_segment(begin, span.first_position + 1))
        return;
    float peak = EMPTY_PEAK, sum = 0.0f, out = 0.0f;
    UNROLL_BY(8)
    for (int segment = begin / SEGMENT_KEYS; segment <= span.first_position / SEGMENT_KEYS;
         segment++) {
        const float *partial = partial_of<DIM>(job, (int)blockIdx.y, head, segment);
        float2 f = fold_factors(peak, partial[DIM], job.scale);
        sum = fold_value(sum, f.x, partial[DIM + 1], f.y);
        out = fold_value(out, f.x, partial[threadIdx.x], f.y);
    }
    ((uint16_t *)
         job.a.out)[tiled_index(job.heads * DIM, span.first_row, head * DIM + threadIdx.x)] =
        bf16_round(normalise(out, sum));
}

/* ---- Launchers ---- */

template <int DIM> static void launch_decodes(kernel_table *t, attention_job job)
{
    /* Enough blocks to fill the GPU once. One for every segment that a sequence might have
     * would mostly be empty, and those take time too. */
    constexpr int BLOCKS_A_MULTIPROCESSOR = 2;
    const cuda_table *own = (cuda_table *)t;
    int at_once = (int)(own->scratch_bytes / partials_bytes(&t->limits));
    int head_blocks = job.kv_heads * CEIL_DIV(job.group, DECODE_HEADS);
    job.segments = max_segments(&t->limits);
    job.partials = (float *)own->scratch;
    for (; job.first_span < job.a.rows.n_decodes; job.first_span += at_once) {
        int spans = MIN(at_once, job.a.rows.n_decodes - job.first_span);
        int ways =
            CEIL_DIV(BLOCKS_A_MULTIPROCESSOR * own->gpu->multiprocessors, head_blocks * spans);
        launch(t, "decode attention", attention_decode<DIM>,
               {dim3(head_blocks, spans, MIN(MAX(ways, 2), job.segments)), DECODE_WARPS * WARP,
                DECODE_SHARED_BYTES<DIM>},
               job);
        launch(t, "the attention fold", attention_fold<DIM>, {dim3(job.heads, spans), DIM}, job);
    }
}

template <int DIM> static void launch_attention(kernel_table *t, const attention_args *a)
{
    const kernel_limits &shape = t->limits;
    const step_rows &rows = a->rows;
    attention_job job = {
        *a, shape.heads, shape.kv_heads, shape.heads / shape.kv_heads, attention_scale(1, DIM),
        0,  0,           nullptr};
    launch_decodes<DIM>(t, job);
    if (rows.n_spans == rows.n_decodes)
        return;
    dim3 grid(first_tile_of(rows.n_spans, rows.n_rows, rows.n_decodes, job.group) * job.kv_heads);
    launch(t, "prefill attention", attention_prefill<DIM>,
           {grid, PREFILL_WARPS * WARP, PREFILL_SHARED_BYTES<DIM>}, job);
}

void cuda_tensor_attention(kernel_table *t, const attention_args *a)
{
    (t->limits.head_dim == 64 ? launch_attention<64> : launch_attention<128>)(t, a);
}
