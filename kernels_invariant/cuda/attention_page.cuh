/* One page of 64 keys under a tensor profile: the steps that prefill and decode share, so that
 * they cannot differ in a bit.
 *
 * A warp holds 16 query rows as fragments. A lane's "half" 0 is row lane / 4, in values 0 and 1 of
 * each fragment; half 1 is eight rows on, in values 2 and 3. */
#pragma once

#include "kernels_invariant/cuda/exact_math.cuh"

constexpr int ATTENTION_WARPS = 4, ATTENTION_THREADS = ATTENTION_WARPS * WARP;
constexpr int KEY_FRAGMENTS = PAGE_TOKENS / 8, KEY_STEPS = PAGE_TOKENS / 16;
constexpr int SEGMENT_KEYS = SEGMENT_PAGES * PAGE_TOKENS;
static_assert((int)PAGE_TOKENS == (int)TILE, "a page's keys are the rows of its tiles");

struct attention_job {
    attention_args a;
    int group; /* query heads for each KV head */
    float scale, sink_scale;
    /* Decode only: its first span, and [span][head][segment][head_dim + PARTIAL_EXTRA]. A span's
     * segments are counted from the first that its window reaches. */
    int first_span, segments;
    float *partials;
};

/* One KV head's part of a page has the keys' tiles, then the values'. */
template <int DIM> constexpr int VALUES_OFFSET = DIM / TILE * TILE_BYTES;

/* A page of heads of 512 does not fit in shared memory, so it comes in pieces of PIECE_TILES.
 * Its keys are cut along the dimensions, and WIDTH dimensions of its values along the keys: both in
 * the order of their chains. Other heads have one piece of each. */
constexpr int PIECE_TILES = 2;
template <int DIM> constexpr bool IN_PIECES = DIM > 256;
template <int DIM> constexpr int PIECE_DIMS = IN_PIECES<DIM> ? PIECE_TILES * TILE : DIM;
template <int DIM, int WIDTH>
constexpr int PIECE_KEYS = IN_PIECES<DIM> ? PIECE_TILES * TILE_VALUES / WIDTH : PAGE_TOKENS;

/* A warp's queries, as the left operands of each step. Those that registers have no room for lie at
 * the start of shared memory, each thread's its own. */
template <int DIM> struct queries {
    static constexpr int HELD = MIN(DIM, 256) / 16;
    static constexpr int SHARED_BYTES = (DIM / 16 - HELD) * ATTENTION_THREADS * 16;
    uint32_t held[HELD][4] = {};

    DEVICE uint4 *spare(int step)
    {
        return (uint4 *)shared_memory() + (step - HELD) * ATTENTION_THREADS + threadIdx.x;
    }
};

/* Half 0 comes first, and leaves zeros in half 1. */
template <int DIM>
DEVICE void load_query(queries<DIM> &q, int half, const attention_job &job, int row, int head)
{
    constexpr int HELD = queries<DIM>::HELD, BATCH = 8;
    auto *pairs =
        (const float2 *)(job.a.qkv +
                         ((size_t)row * (job.a.shape.heads + 2 * job.a.shape.kv_heads) + head) *
                             DIM);
    auto rounded = [&](int i) {
        float2 pair = pairs[4 * i + lane() % 4];
        return bf16_pair(pair.x, pair.y);
    };
    UNROLL_BY(1) /* or the loads in flight would take every register */
    for (int first = HELD; first < DIM / 16; first += BATCH) {
        uint32_t words[2 * BATCH];
        UNROLL
        for (int i = 0; i < 2 * BATCH; i++)
            words[i] = rounded(2 * first + i);
        UNROLL
        for (int i = 0; i < 2 * BATCH; i += 2) {
            uint4 &to = *queries<DIM>::spare(first + i / 2);
            to = half ? uint4{to.x, words[i], to.z, words[i + 1]}
                      : uint4{words[i], 0, words[i + 1], 0};
        }
    }
    UNROLL
    for (int i = 0; i < 2 * HELD; i++)
        q.held[i / 2][i % 2 * 2 + half] = rounded(i);
}

template <int DIM> DEVICE uint4 query_step(const queries<DIM> &q, int step)
{
    if (step >= queries<DIM>::HELD)
        return *queries<DIM>::spare(step);
    return {q.held[step][0], q.held[step][1], q.held[step][2], q.held[step][3]};
}

/* For ldmatrix, in tiles of KEYS lines: key `key` + `lane_key`, from dimension `d` + `lane_d`. */
template <int KEYS>
DEVICE uint32_t kv_address(uint32_t tiles, int key, int lane_key, int d, int lane_d)
{
    return tiles + (d / TILE * KEYS + key) * LINE_BYTES +
           2 * index_in_tile(lane_key, d % TILE + lane_d);
}

/* Scores the 8 N keys from `first` on. `keys` is their first piece. */
template <int DIM, int N, class Await>
DEVICE void score_keys(float (&scores)[N][4], const queries<DIM> &q, uint32_t keys, int first,
                       Await await_piece)
{
    UNROLL
    for (int d = 0; d < DIM; d += 16) {
        if (d && d % PIECE_DIMS<DIM> == 0)
            keys = await_piece();
        uint4 words = query_step(q, d / 16);
        const uint32_t left[4] = {words.x, words.y, words.z, words.w};
        UNROLL
        for (int j = 0; j < N; j += 2) {
            uint32_t k[4];
            load_matrices(k,
                          kv_address<PAGE_TOKENS>(keys, first + j * 8, lane() / 16 * 8 + lane() % 8,
                                                  d % PIECE_DIMS<DIM>, lane() / 8 % 2 * 8));
            mma(scores[j], left, k[0], k[1]);
            mma(scores[j + 1], left, k[2], k[3]);
        }
    }
}

/* The state of a segment, over 8 N dimensions. Every column of `sum` is its row's sum. */
template <int N> struct softmax_state {
    float peak[2] = {EMPTY_PEAK, EMPTY_PEAK};
    float sum[4] = {};
    float out[N][4] = {};
};

template <class Math> DEVICE float weigh(float score, float peak, float scale)
{
    return Math::power_of_two((score - peak) * scale);
}

DEVICE void hide_unseen_keys(float (&scores)[KEY_FRAGMENTS][4], int half, int page, int position,
                             int window)
{
    unsigned seen = window ? window : INT32_MAX;
    int distance = position - page * PAGE_TOKENS; /* back to the page's first key */
    if (!__any_sync(ALL_LANES, distance < PAGE_TOKENS - 1 || (unsigned)distance >= seen))
        return;
    UNROLL
    for (int i = 0; i < 2 * KEY_FRAGMENTS; i++)
        if ((unsigned)(distance - (i / 2 * 8 + lane() % 4 * 2 + i % 2)) >= seen)
            scores[i / 2][2 * half + i % 2] = -INFINITY;
}

/* Raises one half's peaks to cover the page, and turns its scores into weights, laid out as the
 * next product's left operand. */
template <class Math, int N>
DEVICE void weigh_page(softmax_state<N> &state, uint32_t (&weights)[KEY_STEPS][4],
                       const float (&scores)[KEY_FRAGMENTS][4], int half, float scale)
{
    float peak = state.peak[half];
    UNROLL
    for (int j = 0; j < KEY_FRAGMENTS; j++)
        peak = max(peak, max(scores[j][2 * half], scores[j][2 * half + 1]));
    peak = warp_max(peak, 4);
    if (__any_sync(ALL_LANES, peak != state.peak[half])) { /* else every factor is exactly 1 */
        float factor = weigh<Math>(state.peak[half], peak, scale);
        state.peak[half] = peak;
        UNROLL
        for (int i = 2 * half; i < 2 * half + 2; i++) {
            state.sum[i] *= factor;
            UNROLL
            for (int j = 0; j < N; j++)
                state.out[j][i] *= factor;
        }
    }
    UNROLL
    for (int j = 0; j < KEY_FRAGMENTS; j++)
        weights[j / 2][j % 2 * 2 + half] =
            bf16_pair(weigh<Math>(scores[j][2 * half], peak, scale),
                      weigh<Math>(scores[j][2 * half + 1], peak, scale));
}

/* Adds weights x values, for the 8 N dimensions from `first_d` on. `values` is their first piece,
 * of KEYS keys. */
template <int KEYS, int N, class Await>
DEVICE void add_values(softmax_state<N> &state, const uint32_t (&weights)[KEY_STEPS][4],
                       uint32_t values, int first_d, Await await_piece)
{
    constexpr uint32_t TWO_ONES = 0x3f803f80;
    UNROLL
    for (int step = 0; step < KEY_STEPS; step++) {
        if (step && step * 16 % KEYS == 0)
            values = await_piece();
        mma(state.sum, weights[step], TWO_ONES, TWO_ONES);
        UNROLL
        for (int j = 0; j < N; j += 2) {
            uint32_t v[4];
            load_matrices_transposed(v, kv_address<KEYS>(values, step * 16 % KEYS, lane() % 16,
                                                         first_d + j * 8, lane() / 16 * 8));
            mma(state.out[j], weights[step], v[0], v[1]);
            mma(state.out[j + 1], weights[step], v[2], v[3]);
        }
    }
}

/* What a head's outputs are divided by. */
DEVICE float final_sum(const attention_job &job, int head, float sum, float peak)
{
    return job.a.sinks ? sum_with_sink(sum, peak, job.sink_scale, job.a.sinks[head]) : sum;
}

/* Writes one half's finished outputs into the operand, from the head's dimension `first_d` on. */
template <int DIM, int N>
DEVICE void store_half(const softmax_state<N> &state, int half, const attention_job &job, int row,
                       int head, int first_d)
{
    const attention_args &a = job.a;
    int columns = a.shape.heads * DIM, column = head * DIM + first_d + lane() % 4 * 2;
    float y[2 * N], sum = final_sum(job, head, state.sum[2 * half], state.peak[half]);
    UNROLL
    for (int i = 0; i < 2 * N; i++)
        y[i] = normalise(state.out[i / 2][2 * half + i % 2], sum);
    if (a.gate) {
        float gates[2 * N];
        UNROLL
        for (int j = 0; j < N; j++) {
            float2 pair = *(const float2 *)(a.gate + (size_t)row * columns + column + j * 8);
            gates[2 * j] = pair.x, gates[2 * j + 1] = pair.y;
        }
        exact_math::gate(y, gates);
    }
    /* `first_d` is a multiple of 8 N, so within a tile the swizzle only flips the bits of j. */
    size_t first = tiled_index(columns, row, column);
    UNROLL
    for (int j = 0; j < N; j++)
        *(uint32_t *)((uint16_t *)a.out + (first ^ j * 8 % TILE) + j * 8 / TILE * TILE_VALUES) =
            bf16_pair(y[2 * j], y[2 * j + 1]);
}

/* Raises `total` to cover `part`, and gives the factors that fold the two. */
template <class Math> DEVICE float2 fold_factors(float &total, float part, float scale)
{
    float before = total;
    total = max(total, part);
    return {weigh<Math>(before, total, scale), weigh<Math>(part, total, scale)};
}
