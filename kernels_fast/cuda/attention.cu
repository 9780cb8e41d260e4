/* Attention with no fixed segments, and the hardware's exp. Prefill keeps one running softmax.
 * Decode cuts each sequence into equal pieces, as many as it takes to fill the GPU at this load. */
#include "kernels_fast/cuda/approximate.cuh"
#include "kernels_fast/cuda/entries.h"
#include "kernels_invariant/cuda/attention_rows.cuh"

/* ---- Prefill ---- */

/* The third stage takes the shared memory that the invariant kernel keeps its fold in. */
template <int DIM> using unfolded_stream = page_stream<DIM, PREFILL_WIDTH<DIM>, 3>;

template <int DIM>
DEVICE prefill_state<DIM> walk_unfolded(const attention_job &job, const key_range &keys,
                                        const queries<DIM> &q, const int positions[2])
{
    prefill_state<DIM> state;
    auto add = [&](uint32_t piece, int page, auto await_piece) {
        add_prefill_page<DIM, approximate_math>(state, job, q, piece, page, positions, await_piece);
    };
    walk_pages<unfolded_stream<DIM>>(job, keys, [] {}, add);
    return state;
}

template <int DIM>
static __global__ void __launch_bounds__(ATTENTION_THREADS, 2) fast_prefill(attention_job job)
{
    prefill_tile<DIM, walk_unfolded<DIM>>(job);
}

/* ---- Decode ---- */

struct split_job {
    attention_job job; /* its `segments` is the most pieces that a sequence may have */
    int least_pages;   /* in a piece */
};

struct key_cut {
    int begin_page, pages, pieces;
};

DEVICE key_cut cut_keys(const split_job &s, int position)
{
    int first = first_key(position, s.job.a.window) / PAGE_TOKENS;
    int pages = position / PAGE_TOKENS + 1 - first;
    return {first, pages, min(max(pages / s.least_pages, 1), s.job.segments)};
}

/* Grid: heads, spans, pieces. */
template <int DIM>
static __global__ void __launch_bounds__(ATTENTION_THREADS) fast_decode(split_job s)
{
    follow_previous_kernel();
    const attention_job &job = s.job;
    decode_rows mine = decode_rows_of(job);
    key_cut cut = cut_keys(s, mine.position);
    int piece = (int)blockIdx.z;
    if (piece >= cut.pieces)
        return;
    auto start_of = [&](int i) {
        return (cut.begin_page + i * cut.pages / cut.pieces) * PAGE_TOKENS;
    };
    key_range keys = mine.keys;
    keys.begin = max(keys.begin, start_of(piece));
    keys.end = min(keys.end, start_of(piece + 1));

    queries<DIM> q;
    decode_state<DIM> state;
    auto add = [&](uint32_t arrived, int page, auto await_piece) {
        add_decode_page<DIM, approximate_math>(state, job, q, arrived, page, mine.position,
                                               await_piece);
    };
    walk_pages<decode_stream<DIM>>(
        job, keys, [&] { load_query<DIM>(q, 0, job, mine.row, mine.head); }, add);
    store_decoded<DIM>(state, job, mine, cut.pieces == 1, piece);
}

/* Grid: heads, spans; one thread a dimension. */
template <int DIM> static __global__ void __launch_bounds__(DIM) fast_fold(split_job s)
{
    follow_previous_kernel();
    row_span span = s.job.a.rows.spans[blockIdx.y];
    int pieces = cut_keys(s, span.first_position).pieces;
    if (pieces > 1)
        fold_partials<DIM, approximate_math>(s.job, span.first_row, pieces);
}

/* ---- Launchers ---- */

template <int DIM> static void launch_split_decodes(kernel_table *t, const attention_job &job)
{
    /* A GPU that is full already still cuts a long sequence, or all would wait for that one. */
    constexpr int MOST_PIECES = 64, LEAST_PAGES_IF_IDLE = 2, LEAST_PAGES_IF_FULL = 8;
    const cuda_table *own = (cuda_table *)t;
    int spans = job.a.rows.n_decodes, head_blocks = decode_head_blocks(job);
    int to_fill = ways_to_fill(own, head_blocks * spans);
    size_t piece_bytes = spans * partial_bytes(job.a.shape.heads, DIM);
    int room = (int)MIN(own->scratch_bytes / piece_bytes, MOST_PIECES);

    split_job s = {job, to_fill > 1 ? LEAST_PAGES_IF_IDLE : LEAST_PAGES_IF_FULL};
    int longest = most_runs_seen(t, job.a, PAGE_TOKENS) / s.least_pages;
    s.job.segments = MAX(MIN(MAX(to_fill, 2), MIN(room, longest)), 1);
    s.job.partials = (float *)own->scratch;
    launch(t, "fast decode attention", fast_decode<DIM>,
           {dim3(head_blocks, spans, s.job.segments), ATTENTION_THREADS, DECODE_SHARED_BYTES<DIM>},
           s);
    if (s.job.segments > 1)
        launch(t, "the fast attention fold", fast_fold<DIM>, {dim3(job.a.shape.heads, spans), DIM},
               s);
}

template <int DIM> static void launch_fast_attention(kernel_table *t, const attention_args *a)
{
    attention_job job = attention_job_for(a);
    if (a->rows.n_decodes)
        launch_split_decodes<DIM>(t, job);
    launch(t, "fast prefill attention", fast_prefill<DIM>,
           {prefill_grid<DIM>(job), ATTENTION_THREADS, unfolded_stream<DIM>::BYTES}, job);
}

void cuda_fast_attention(kernel_table *t, const attention_args *a)
{
    with_head_dim(a, [&](auto dim) { launch_fast_attention<decltype(dim)::value>(t, a); });
}
