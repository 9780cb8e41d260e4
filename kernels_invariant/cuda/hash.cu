/* The hash of a row of logits: XXH64 of each tile, then of the tiles' hashes. XXH64 has four
 * accumulators, so four lanes share each hash. The same pass finds the peak and the margin. */
#include <float.h>

#include "kernels_invariant/cuda/launch.cuh"

constexpr int QUAD = 4, HASH_THREADS = 64;
constexpr uint64_t PRIME_1 = 0x9e3779b185ebca87, PRIME_2 = 0xc2b2ae3d27d4eb4f,
                   PRIME_3 = 0x165667b19e3779f9, PRIME_4 = 0x85ebca77c2b2ae63,
                   PRIME_5 = 0x27d4eb2f165667c5;

DEVICE uint64_t rotate_left(uint64_t x, int bits)
{
    return x << bits | x >> (64 - bits);
}

DEVICE uint64_t xxh_round(uint64_t accumulator, uint64_t input)
{
    return rotate_left(accumulator + input * PRIME_2, 31) * PRIME_1;
}

DEVICE uint64_t merge_accumulators(uint64_t mine)
{
    uint64_t all[QUAD];
    UNROLL
    for (int i = 0; i < QUAD; i++)
        all[i] = __shfl_sync(ALL_LANES, mine, lane() / QUAD * QUAD + i);
    uint64_t h = rotate_left(all[0], 1) + rotate_left(all[1], 7) + rotate_left(all[2], 12) +
                 rotate_left(all[3], 18);
    UNROLL
    for (int i = 0; i < QUAD; i++)
        h = (h ^ xxh_round(0, all[i])) * PRIME_1 + PRIME_4;
    return h;
}

/* XXH64, with seed 0, of `n` 32-bit words; the quad's first lane has the result. Each word is asked
 * for once. The whole warp must call. */
template <class Word> DEVICE uint64_t xxh64(int n, Word word)
{
    auto pair = [&](int i) { return word(i) | (uint64_t)word(i + 1) << 32; };
    int mine = lane() % QUAD, striped = n / 8 * 8;
    uint64_t h = mine == 0 ? PRIME_1 + PRIME_2 : mine == 1 ? PRIME_2 : mine == 2 ? 0 : 0 - PRIME_1;
    UNROLL_BY(16)
    for (int i = 0; i < striped; i += 8)
        h = xxh_round(h, pair(i + 2 * mine));
    h = merge_accumulators(h);
    if (mine != 0)
        return 0;
    h = (striped ? h : PRIME_5) + 4 * (uint64_t)n;
    for (int i = striped; i + 2 <= n; i += 2)
        h = rotate_left(h ^ xxh_round(0, pair(i)), 27) * PRIME_1 + PRIME_4;
    if (n % 2)
        h = rotate_left(h ^ word(n - 1) * PRIME_1, 23) * PRIME_2 + PRIME_3;
    h = (h ^ h >> 33) * PRIME_2;
    h = (h ^ h >> 29) * PRIME_3;
    return h ^ h >> 32;
}

/* The two largest logits. One that is not finite counts as +infinity. */
struct leaders {
    float first = -INFINITY, second = -INFINITY;
};

DEVICE void merge_leaders(leaders &into, leaders other)
{
    into = {max(into.first, other.first),
            max(min(into.first, other.first), max(into.second, other.second))};
}

DEVICE void merge_across_lanes(leaders &mine, int width)
{
    for (int w = width / 2; w >= 1; w /= 2)
        merge_leaders(mine, {__shfl_xor_sync(ALL_LANES, mine.first, w),
                             __shfl_xor_sync(ALL_LANES, mine.second, w)});
}

struct tile_summary {
    uint32_t hash[2];
    leaders top;
};

struct hash_job {
    logit_args a;
    int vocab, tiles;
    tile_summary *summaries; /* [row][tile] */
};

static __global__ void __launch_bounds__(HASH_THREADS) hash_tiles(hash_job job)
{
    follow_previous_kernel();
    int tile = (int)(blockIdx.x * HASH_THREADS + threadIdx.x) / QUAD,
        first = min(tile * HASH_TILE, job.vocab);
    const float *logits = job.a.logits + (size_t)blockIdx.y * job.vocab + first;
    leaders top;
    uint64_t hash = xxh64(min(job.vocab - first, (int)HASH_TILE), [&](int i) {
        float logit = logits[i] + 0.0f;
        merge_leaders(top, {fabsf(logit) <= FLT_MAX ? logit : INFINITY, -INFINITY});
        return f32_bits(logit);
    });
    merge_across_lanes(top, QUAD);
    if (tile < job.tiles && lane() % QUAD == 0)
        job.summaries[blockIdx.y * job.tiles + tile] = {{(uint32_t)hash, (uint32_t)(hash >> 32)},
                                                        top};
}

/* One warp a row. */
static __global__ void __launch_bounds__(WARP) hash_summaries(hash_job job)
{
    follow_previous_kernel();
    const tile_summary *tiles = job.summaries + blockIdx.x * job.tiles;
    leaders top;
    for (int i = lane(); i < job.tiles; i += WARP)
        merge_leaders(top, tiles[i].top);
    merge_across_lanes(top, WARP);
    uint64_t hash = xxh64(2 * job.tiles, [&](int i) { return tiles[i / 2].hash[i % 2]; });
    if (lane() != 0)
        return;
    draw_result &result = job.a.results[blockIdx.x];
    bool finite = top.first < INFINITY;
    result.hash = finite ? hash : 0;
    result.fault = finite ? DRAW_OK : DRAW_NOT_FINITE;
    if (finite) {
        result.peak = top.first;
        result.margin = top.first - top.second;
    }
}

void cuda_hash_rows(kernel_table *t, const logit_args *a)
{
    int vocab = t->limits.vocab;
    hash_job job = {*a, vocab, CEIL_DIV(vocab, HASH_TILE),
                    (tile_summary *)((cuda_table *)t)->scratch};
    launch(t, "hash_rows", hash_tiles,
           {dim3(CEIL_DIV(job.tiles * QUAD, HASH_THREADS), a->n_rows), HASH_THREADS}, job);
    launch(t, "hash_rows", hash_summaries, {dim3(a->n_rows), WARP}, job);
}
