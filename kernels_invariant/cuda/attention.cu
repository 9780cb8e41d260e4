/* Attention under the tensor profiles. Prefill walks a row's segments, and decode spreads them over
 * thread blocks; both fold them in rising order.
 *
 * Grids depend on the counts of rows and spans alone, so that a recorded step can be replayed at
 * any context length. */
#include "kernels_invariant/cuda/attention_rows.cuh"

/* ---- Prefill ---- */

template <int DIM> using prefill_stream = page_stream<DIM, PREFILL_WIDTH<DIM>, 2>;

/* A thread block takes at most 96 KiB: any GPU holds one, and an H100 two. */
template <int DIM>
constexpr int PREFILL_SHARED_BYTES =
    prefill_stream<DIM>::BYTES + PREFILL_ROWS * PREFILL_WIDTH<DIM> * 4;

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
        f[half] = fold_factors<exact_math>(total.peak[half], state.peak[half], scale);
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
DEVICE prefill_state<DIM> walk_keys(const attention_job &job, const key_range &keys,
                                    const queries<DIM> &q, const int positions[2])
{
    auto *outputs = (float4 *)(shared_memory() + prefill_stream<DIM>::BYTES);
    folded total = {{}, {}, outputs + warp() * (PREFILL_WIDTH<DIM> / 8) * WARP + lane()};
    prefill_state<DIM> state;
    int first = keys.begin / PAGE_TOKENS, last = (keys.end - 1) / PAGE_TOKENS;
    auto add = [&](uint32_t piece, int page, auto await_piece) {
        add_prefill_page<DIM, exact_math>(state, job, q, piece, page, positions, await_piece);
        if (page < last && (page + 1) % SEGMENT_PAGES)
            return;
        if (page / SEGMENT_PAGES > first / SEGMENT_PAGES)
            fold_into(state, total, job.scale);
        if (page == last)
            return;
        keep_folded(total, state);
        state = {};
    };
    walk_pages<prefill_stream<DIM>>(job, keys, [] {}, add);
    return state;
}

template <int DIM>
static __global__ void __launch_bounds__(ATTENTION_THREADS, 2) attention_prefill(attention_job job)
{
    prefill_tile<DIM, walk_keys<DIM>>(job);
}

/* ---- Decode ---- */

DEVICE bool is_one_segment(int begin, int end)
{
    return begin / SEGMENT_KEYS == (end - 1) / SEGMENT_KEYS;
}

/* A thread block takes every gridDim.z-th segment. */
DEVICE int next_decode_page(int page)
{
    return page + 1 + ((page + 1) % SEGMENT_PAGES ? 0 : (int)(gridDim.z - 1) * SEGMENT_PAGES);
}

/* Grid: heads, spans, segments. A sequence of one segment needs no fold. */
template <int DIM>
static __global__ void __launch_bounds__(ATTENTION_THREADS) attention_decode(attention_job job)
{
    follow_previous_kernel();
    decode_rows mine = decode_rows_of(job);
    const key_range &keys = mine.keys;
    int page = max(keys.begin / PAGE_TOKENS,
                   (keys.begin / SEGMENT_KEYS + (int)blockIdx.z) * SEGMENT_PAGES);
    if (page * PAGE_TOKENS >= keys.end)
        return;

    queries<DIM> q;
    decode_state<DIM> state;
    auto add = [&](uint32_t piece, int at, auto await_piece) {
        add_decode_page<DIM, exact_math>(state, job, q, piece, at, mine.position, await_piece);
        if (at < mine.position / PAGE_TOKENS && (at + 1) % SEGMENT_PAGES)
            return;
        store_decoded<DIM>(state, job, mine, is_one_segment(keys.begin, keys.end),
                           at / SEGMENT_PAGES - keys.begin / SEGMENT_KEYS);
        state = {};
    };
    decode_stream<DIM>::walk(
        job, keys, page, [](int at) { return next_decode_page(at); },
        [&] { load_query<DIM>(q, 0, job, mine.row, mine.head); }, add);
}

/* Grid: heads, spans; one thread a dimension. */
template <int DIM> static __global__ void __launch_bounds__(DIM) attention_fold(attention_job job)
{
    follow_previous_kernel();
    row_span span = job.a.rows.spans[job.first_span + blockIdx.y];
    int begin = first_key(span.first_position, job.a.window);
    if (!is_one_segment(begin, span.first_position + 1))
        fold_partials<DIM, exact_math>(
            job, span.first_row, span.first_position / SEGMENT_KEYS - begin / SEGMENT_KEYS + 1);
}

/* ---- Launchers ---- */

template <int DIM> static void launch_decodes(kernel_table *t, attention_job job)
{
    const cuda_table *own = (cuda_table *)t;
    job.segments = most_runs_seen(t, job.a, SEGMENT_KEYS);
    int at_once =
        (int)(own->scratch_bytes / (job.segments * partial_bytes(job.a.shape.heads, DIM)));
    int head_blocks = decode_head_blocks(job);
    job.partials = (float *)own->scratch;
    for (; job.first_span < job.a.rows.n_decodes; job.first_span += at_once) {
        int spans = MIN(at_once, job.a.rows.n_decodes - job.first_span);
        int ways = ways_to_fill(own, head_blocks * spans);
        launch(t, "decode attention", attention_decode<DIM>,
               {dim3(head_blocks, spans, MIN(MAX(ways, 2), job.segments)), ATTENTION_THREADS,
                DECODE_SHARED_BYTES<DIM>},
               job);
        launch(t, "the attention fold", attention_fold<DIM>, {dim3(job.a.shape.heads, spans), DIM},
               job);
    }
}

template <int DIM> static void launch_attention(kernel_table *t, const attention_args *a)
{
    attention_job job = attention_job_for(a);
    launch_decodes<DIM>(t, job);
    launch(t, "prefill attention", attention_prefill<DIM>,
           {prefill_grid<DIM>(job), ATTENTION_THREADS, PREFILL_SHARED_BYTES<DIM>}, job);
}

void cuda_tensor_attention(kernel_table *t, const attention_args *a)
{
    with_head_dim(a, [&](auto dim) { launch_attention<decltype(dim)::value>(t, a); });
}
