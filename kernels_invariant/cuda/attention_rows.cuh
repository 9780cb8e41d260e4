/* Which queries a thread block of attention takes, how it adds a page of keys to them, and where
 * their results go. How the keys are divided is left to the kernel. */
#pragma once

#include "kernels_invariant/cuda/attention_stream.cuh"

static inline attention_job attention_job_for(const attention_args *a)
{
    attention_job job = {};
    job.a = *a;
    job.group = a->shape.heads / a->shape.kv_heads;
    job.scale = attention_scale(1, a->shape.head_dim, a->scale);
    job.sink_scale = attention_scale(0, a->shape.head_dim, a->scale);
    return job;
}

/* Calls `launch` with the head's size, as a constant. */
template <class Launch> static void with_head_dim(const attention_args *a, Launch launch)
{
    switch (a->shape.head_dim) {
    case 64:
        return launch(std::integral_constant<int, 64>());
    case 128:
        return launch(std::integral_constant<int, 128>());
    case 256:
        return launch(std::integral_constant<int, 256>());
    default:
        return launch(std::integral_constant<int, 512>());
    }
}

/* The most runs of `run` keys, pages or segments, that one query's keys lie in. */
static inline int most_runs_seen(const kernel_table *t, const attention_args &a, int run)
{
    int all = CEIL_DIV(MAX(t->limits.max_positions, 1), run);
    return a.window && a.window < t->limits.max_positions
               ? MIN(CEIL_DIV(a.window - 1, run) + 1, all)
               : all;
}

/* ---- Prefill ---- */

/* A thread block's rows are (token, head) pairs of one KV head, so the group shares its loads. */
constexpr int PREFILL_ROWS = ATTENTION_WARPS * 16;

/* The dimensions of the output that it takes. Registers do not hold more than 128 beside the
 * queries, so several blocks then score the same keys. */
template <int DIM> constexpr int PREFILL_WIDTH = MIN(DIM, 128);
template <int DIM> using prefill_state = softmax_state<PREFILL_WIDTH<DIM> / 8>;

/* Numbers the tiles of rows, without a running sum: this leaves each span enough, and at most one
 * to spare. For the span after the last, it is their count. */
MATH_FN int first_tile_of(int span, int first_row, int n_decodes, int group)
{
    return (first_row - n_decodes) * group / PREFILL_ROWS + span - n_decodes;
}

/* Empty if every span decodes. */
template <int DIM> static dim3 prefill_grid(const attention_job &job)
{
    const step_rows &rows = job.a.rows;
    if (rows.n_spans == rows.n_decodes)
        return dim3(0);
    return dim3(first_tile_of(rows.n_spans, rows.n_rows, rows.n_decodes, job.group) *
                job.a.shape.kv_heads * (DIM / PREFILL_WIDTH<DIM>));
}

template <int DIM, class Math, class Await>
DEVICE void add_prefill_page(prefill_state<DIM> &state, const attention_job &job,
                             const queries<DIM> &q, uint32_t piece, int page,
                             const int positions[2], Await await_piece)
{
    float scores[KEY_FRAGMENTS][4] = {};
    uint32_t weights[KEY_STEPS][4];
    score_keys<DIM>(scores, q, piece, 0, await_piece);
    piece = await_piece();
    UNROLL
    for (int half = 0; half < 2; half++) {
        hide_unseen_keys(scores, half, page, positions[half], job.a.window);
        weigh_page<Math>(state, weights, scores, half, job.scale);
    }
    add_values<PIECE_KEYS<DIM, PREFILL_WIDTH<DIM>>>(state, weights, piece, 0, await_piece);
}

/* A prefill kernel's whole body. WALK(job, keys, q, positions) gives the state of all the keys, for
 * two halves at those positions. The tiles with most keys start first, so that short ones fill the
 * end. */
template <int DIM, auto WALK> DEVICE void prefill_tile(const attention_job &job)
{
    follow_previous_kernel();
    const step_rows &rows = job.a.rows;
    constexpr int PARTS = DIM / PREFILL_WIDTH<DIM>;
    int tile = (int)((gridDim.x - 1 - blockIdx.x) / PARTS) / job.a.shape.kv_heads,
        kv_head = (int)(blockIdx.x / PARTS) % job.a.shape.kv_heads;
    auto first_tile = [&](int s) {
        return first_tile_of(s, rows.spans[s].first_row, rows.n_decodes, job.group);
    };
    int s =
        last_span_that(rows.n_decodes, rows.n_spans, [&](int i) { return first_tile(i) <= tile; });
    row_span span = rows.spans[s];
    int first = (tile - first_tile(s)) * PREFILL_ROWS, count = span.n_rows * job.group;
    if (first >= count)
        return;

    queries<DIM> q;
    auto pair_of = [](int first_pair, int half) {
        return first_pair + warp() * 16 + half * 8 + lane() / 4;
    };
    int positions[2];
    UNROLL
    for (int half = 0; half < 2; half++) {
        int pair = pair_of(first, half), token = min(pair, count - 1) / job.group;
        positions[half] = last_key_of(job.a, span, token);
        load_query<DIM>(q, half, job, span.first_row + token,
                        kv_head * job.group + pair % job.group);
    }
    key_range keys = {rows.pages + span.first_page, kv_head,
                      first_key(span.first_position + first / job.group, job.a.window),
                      last_key_of(job.a, span, (min(first + PREFILL_ROWS, count) - 1) / job.group) +
                          1,
                      (int)(blockIdx.x % PARTS) * PREFILL_WIDTH<DIM>};
    prefill_state<DIM> state = WALK(job, keys, q, positions);

    span = rows.spans[s]; /* read again, so that the walk keeps no registers for the stores */
    UNROLL
    for (int half = 0; half < 2; half++) {
        int pair = pair_of((tile - first_tile(s)) * PREFILL_ROWS, half);
        if (pair < span.n_rows * job.group)
            store_half<DIM>(state, half, job, span.first_row + pair / job.group,
                            kv_head * job.group + pair % job.group, keys.first_d);
    }
}

/* ---- Decode: the grid is heads, spans, and parts of the keys ---- */

/* A thread block takes up to eight heads of one KV head, as the rows of half 0. A chain over keys
 * cannot be split, so its warps share out the keys only to score them. Each then weighs them all,
 * and adds up a quarter of the dimensions. */
constexpr int DECODE_HEADS = 8;
static_assert(ATTENTION_WARPS == KEY_STEPS);

template <int DIM> using decode_stream = page_stream<DIM, DIM, 3>;
template <int DIM> using decode_state = softmax_state<DIM / ATTENTION_WARPS / 8>;
template <int DIM>
constexpr int DECODE_SHARED_BYTES = decode_stream<DIM>::BYTES + KEY_FRAGMENTS * WARP * 8;

static inline int decode_head_blocks(const attention_job &job)
{
    return job.a.shape.kv_heads * CEIL_DIV(job.group, DECODE_HEADS);
}

/* The parts that make enough thread blocks to fill the GPU twice over. One for every part that a
 * sequence might have would mostly be empty, and those take time too. */
static inline int ways_to_fill(const cuda_table *t, int blocks)
{
    constexpr int BLOCKS_A_MULTIPROCESSOR = 4;
    return CEIL_DIV(BLOCKS_A_MULTIPROCESSOR * t->gpu->multiprocessors, blocks);
}

/* A lane past the end of the group repeats its last head, and is not `wanted`. */
struct decode_rows {
    int row, position, head;
    bool wanted;
    key_range keys;
};

DEVICE decode_rows decode_rows_of(const attention_job &job)
{
    row_span span = job.a.rows.spans[job.first_span + blockIdx.y];
    int kv_head = (int)blockIdx.x % job.a.shape.kv_heads, position = span.first_position;
    int in_group = (int)blockIdx.x / job.a.shape.kv_heads * DECODE_HEADS + lane() / 4;
    int head = kv_head * job.group + min(in_group, job.group - 1);
    key_range keys = {job.a.rows.pages + span.first_page, kv_head,
                      first_key(position, job.a.window), position + 1, 0};
    return {span.first_row, position, head, in_group < job.group, keys};
}

template <int DIM>
DEVICE float *partial_of(const attention_job &job, int span, int head, int segment)
{
    return job.partials + (((size_t)span * job.a.shape.heads + head) * job.segments + segment) *
                              (DIM + PARTIAL_EXTRA);
}

template <int DIM, int N> DEVICE void store_partial(const softmax_state<N> &state, float *partial)
{
    if (warp() == 0 && lane() % 4 == 0)
        *(float2 *)(partial + DIM) = {state.peak[0], state.sum[0]};
    UNROLL
    for (int j = 0; j < N; j++)
        ((float2 *)partial)[(warp() * N + j) * 4 + lane() % 4] = {state.out[j][0], state.out[j][1]};
}

template <int DIM, class Math, int N, class Await>
DEVICE void add_decode_page(softmax_state<N> &state, const attention_job &job,
                            const queries<DIM> &q, uint32_t piece, int page, int position,
                            Await await_piece)
{
    auto *exchange = (float2 *)(shared_memory() + decode_stream<DIM>::BYTES) + lane();
    float mine[2][4] = {}, scores[KEY_FRAGMENTS][4] = {};
    uint32_t weights[KEY_STEPS][4] = {};
    score_keys<DIM>(mine, q, piece, warp() * 16, await_piece);
    UNROLL
    for (int j = 0; j < 2; j++)
        exchange[(2 * warp() + j) * WARP] = {mine[j][0], mine[j][1]};
    __syncthreads();
    UNROLL
    for (int j = 0; j < KEY_FRAGMENTS; j++) {
        float2 pair = exchange[j * WARP];
        scores[j][0] = pair.x, scores[j][1] = pair.y;
    }
    piece = await_piece();
    hide_unseen_keys(scores, 0, page, position, job.a.window);
    weigh_page<Math>(state, weights, scores, 0, job.scale);
    add_values<PIECE_KEYS<DIM, DIM>>(state, weights, piece, warp() * N * 8, await_piece);
}

/* Into the operand if the state is `whole`, and otherwise as that partial. */
template <int DIM, int N>
DEVICE void store_decoded(const softmax_state<N> &state, const attention_job &job,
                          const decode_rows &mine, bool whole, int segment)
{
    /* Read again, so that no registers hold the outputs' addresses from page to page. */
    int row = job.a.rows.spans[job.first_span + blockIdx.y].first_row;
    if (mine.wanted && whole)
        store_half<DIM>(state, 0, job, row, mine.head, warp() * N * 8);
    else if (mine.wanted)
        store_partial<DIM>(state, partial_of<DIM>(job, (int)blockIdx.y, mine.head, segment));
}

/* Folds partials in rising order, on a grid of heads and spans with one thread a dimension. */
template <int DIM, class Math>
DEVICE void fold_partials(const attention_job &job, int row, int count)
{
    int head = (int)blockIdx.x;
    float peak = EMPTY_PEAK, sum = 0.0f, out = 0.0f;
    UNROLL_BY(8)
    for (int segment = 0; segment < count; segment++) {
        const float *partial = partial_of<DIM>(job, (int)blockIdx.y, head, segment);
        float2 f = fold_factors<Math>(peak, partial[DIM], job.scale);
        sum = fold_value(sum, f.x, partial[DIM + 1], f.y);
        out = fold_value(out, f.x, partial[threadIdx.x], f.y);
    }
    int columns = job.a.shape.heads * DIM, column = head * DIM + (int)threadIdx.x;
    out = normalise(out, final_sum(job, head, sum, peak));
    if (job.a.gate)
        out = sigmoid_gate(job.a.gate[(size_t)row * columns + column], out);
    ((uint16_t *)job.a.out)[tiled_index(columns, row, column)] = bf16_round(out);
}
