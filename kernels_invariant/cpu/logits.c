/* What is done with a row of logits: its hash, the draw, and logprobs. Nothing is sorted: weights
 * are integers, so a cut by rank only has to find its last key. */
#include <xxhash.h>

#include "kernels_invariant/cpu/entries.h"
#include "kernels_invariant/cpu/simd_math.h"
#include "kernels_invariant/math/sampling.h"

enum { BUCKETS = 1024, COLUMNS = 512 };

/* At this many temperatures below the peak, a weight is 0. */
#define WEIGHTLESS 30.0f

typedef struct {
    uint64_t key, weight;
} candidate;

/* One thread's view of one row. Each of its arrays has room for the vocabulary. */
typedef struct {
    int32_t vocab;
    const float *logits;
    const draw *draw;
    draw_result *result;
    candidate *list, *spare;
    float *adjusted;
} row;

static size_t capacity(const kernel_limits *limits)
{
    return (size_t)ROUND_UP(limits->vocab, COLUMNS);
}

size_t cpu_logits_scratch(const kernel_limits *limits)
{
    return capacity(limits) * (2 * sizeof(candidate) + sizeof(float));
}

static row row_of(const call *c, size_t index, int thread)
{
    const logit_args *a = c->args;
    const kernel_limits *limits = &c->table->base.limits;
    candidate *scratch = thread_scratch(c->table, thread);
    return (row){.vocab = limits->vocab,
                 .logits = a->logits + index * (size_t)limits->vocab,
                 .draw = &a->draws[index],
                 .result = &a->results[index],
                 .list = scratch,
                 .spare = scratch + capacity(limits),
                 .adjusted = (float *)(scratch + 2 * capacity(limits))};
}

/* Past the end of the row, -infinity. */
INLINE vf logits_at(const row *r, int32_t token)
{
    return vload_some(r->logits + token, r->vocab - token, -INFINITY);
}

static void hash_task(void *context, size_t index, int thread)
{
    row r = row_of(context, index, thread);
    uint64_t *hashes = (uint64_t *)r.list;
    size_t tiles = 0;
    vf first = vsplat(-INFINITY), second = first;
    vi magnitude = {0};
    for (int32_t start = 0; start < r.vocab; start += HASH_TILE) {
        _Alignas(64) float tile[HASH_TILE];
        int32_t n = MIN(r.vocab - start, HASH_TILE);
        for (int32_t i = 0; i < n; i += LANES) {
            vf x = vload_some(r.logits + start + i, n - i, -FLT_MAX) + 0.0f;
            vstore(tile + i, x);
            magnitude = vmax_int(magnitude, (vi)x & 0x7fffffff);
            second = vmax(second, vmin(first, x));
            first = vmax(first, x);
        }
        hashes[tiles++] = XXH64(tile, (size_t)n * sizeof(float), 0);
    }
    if (vany(magnitude >= 0x7f800000)) {
        r.result->hash = 0;
        r.result->fault = DRAW_NOT_FINITE;
        return;
    }
    float peak = -INFINITY, runner_up = vlargest(second);
    for (int lane = 0; lane < LANES; lane++) {
        runner_up = MAX(runner_up, MIN(peak, first[lane]));
        peak = MAX(peak, first[lane]);
    }
    r.result->hash = XXH64(hashes, tiles * sizeof *hashes, 0);
    r.result->fault = DRAW_OK;
    r.result->peak = peak;
    r.result->margin = peak - runner_up;
}

void cpu_hash_rows(kernel_table *t, const logit_args *a)
{
    run_tasks(t, (size_t)a->n_rows, hash_task, a);
}

/* Going down the list by rank, the key at which the count, or else the weight, reaches `wanted`,
 * which the whole list does. Each round keeps one bucket of keys. */
static uint64_t cut_key(const candidate *list, size_t n, candidate *spare, bool by_count,
                        uint64_t wanted)
{
    while (n > 1) {
        uint64_t least = UINT64_MAX, most = 0, sums[BUCKETS] = {0};
        for (size_t i = 0; i < n; i++) {
            least = MIN(least, list[i].key);
            most = MAX(most, list[i].key);
        }
        int shift = 0;
        while ((most - least) >> shift >= BUCKETS)
            shift++;
        for (size_t i = 0; i < n; i++)
            sums[(most - list[i].key) >> shift] += by_count ? 1 : list[i].weight;
        size_t bucket = 0, kept = 0;
        for (; sums[bucket] < wanted; bucket++)
            wanted -= sums[bucket];
        for (size_t i = 0; i < n; i++)
            if ((most - list[i].key) >> shift == bucket)
                spare[kept++] = list[i];
        list = spare;
        n = kept;
    }
    return list[0].key;
}

/* Drops the candidates ranked below `key`. Returns how many are left. */
static size_t keep_from(candidate *list, size_t n, uint64_t key)
{
    size_t kept = 0;
    for (size_t i = 0; i < n; i++) {
        list[kept] = list[i];
        kept += list[i].key >= key;
    }
    return kept;
}

/* A logit that at least k tokens reach: the kth best of the columns' maxima. */
static float floor_for(const row *r, int32_t k)
{
    if (k <= 0 || k > COLUMNS)
        return -INFINITY;
    _Alignas(64) float maxima[COLUMNS];
    for (int32_t i = 0; i < COLUMNS; i++)
        maxima[i] = -INFINITY;
    for (int32_t i = 0; i < r->vocab; i += LANES)
        vstore(maxima + i % COLUMNS, vmax(vload(maxima + i % COLUMNS), logits_at(r, i)));
    for (int32_t i = 0; i < COLUMNS; i++)
        r->list[i].key = rank_key(maxima[i], i);
    return maxima[rank_key_token(cut_key(r->list, COLUMNS, r->spare, true, (uint64_t)k))];
}

/* Lists by rising id the best k tokens (all, if k is 0) of those that reach `floor`. With a
 * temperature, it weighs them too. */
static size_t list_best(const row *r, int32_t k, float floor, float peak, float temperature)
{
    float reached = floor_for(r, k);
    floor = MAX(MAX(floor, reached), -FLT_MAX);
    uint64_t least = whole_weight(r->draw->min_p);
    size_t n = 0;
    for (int32_t i = 0; i < r->vocab; i += LANES) {
        vf x = logits_at(r, i);
        if (!vany(x >= floor))
            continue;
        vf share = temperature > 0 ? vexp((x - peak) / temperature) : vsplat(0.0f);
        for (int lane = 0; lane < LANES; lane++) {
            uint64_t weight = whole_weight(share[lane]);
            r->list[n] = (candidate){rank_key(x[lane], i + lane), weight < least ? 0 : weight};
            n += x[lane] >= floor;
        }
    }
    if (k > 0 && (size_t)k < n)
        n = keep_from(r->list, n, cut_key(r->list, n, r->spare, true, (uint64_t)k));
    return n;
}

static uint64_t total_weight(const candidate *list, size_t n)
{
    uint64_t total = 0;
    for (size_t i = 0; i < n; i++)
        total += list[i].weight;
    return total;
}

static int32_t draw_token(const row *r, float peak)
{
    const draw *d = r->draw;
    size_t n = list_best(r, d->top_k, peak - WEIGHTLESS * d->temperature, peak, d->temperature);
    if (d->top_p < 1.0f) {
        uint64_t wanted = nucleus_weight(total_weight(r->list, n), d->top_p);
        n = keep_from(r->list, n, cut_key(r->list, n, r->spare, false, wanted));
    }
    const candidate *at = r->list;
    for (uint64_t point = multiply_high(d->random, total_weight(r->list, n)); point >= at->weight;)
        point -= at++->weight;
    return rank_key_token(at->key);
}

static int32_t first_equal(const row *r, float peak)
{
    int32_t token = 0;
    while (!vany(logits_at(r, token) == peak))
        token += LANES;
    while (r->logits[token] != peak)
        token++;
    return token;
}

/* Points the row at an adjusted and masked copy of its logits, and returns the largest. */
static float adjust(row *r, const logit_args *a)
{
    const draw *d = r->draw;
    memcpy(r->adjusted, r->logits, (size_t)r->vocab * sizeof(float));
    r->logits = r->adjusted;
    for (int32_t i = 0; i < d->n_adjustments; i++) {
        const adjustment *change = &a->adjustments[d->first_adjustment + i];
        r->adjusted[change->token] = adjusted_logit(r->adjusted[change->token], change, d);
    }
    const uint32_t *mask = d->mask < 0 ? NULL : a->masks + (size_t)d->mask * CEIL_DIV(r->vocab, 32);
    vu bits = ((vu){0} + 1) << (vu)vlanes();
    vf peak = vsplat(-INFINITY);
    for (int32_t i = 0; i < r->vocab; i += LANES) {
        vf x = logits_at(r, i);
        if (mask) {
            x = vselect((bits & mask[i / 32] >> i % 32) != 0, x, vsplat(-INFINITY));
            vstore(r->adjusted + i, x);
        }
        peak = vmax(peak, x);
    }
    return vlargest(peak);
}

static void sample_task(void *context, size_t index, int thread)
{
    row r = row_of(context, index, thread);
    const draw *d = r.draw;
    r.result->token = r.result->fault ? 0 : MAX(d->given, 0);
    if (r.result->fault || d->given >= 0)
        return;
    bool altered = d->n_adjustments || d->mask >= 0;
    float peak = altered ? adjust(&r, ((const call *)context)->args) : r.result->peak;
    if (peak == -INFINITY)
        r.result->fault = DRAW_NOTHING_ALLOWED;
    else
        r.result->token = d->temperature == 0.0f ? first_equal(&r, peak) : draw_token(&r, peak);
}

void cpu_sample(kernel_table *t, const logit_args *a)
{
    run_tasks(t, (size_t)a->n_rows, sample_task, a);
}

/* The sum of whole_weight(exp_f32(logit - peak)), with each weight in two 20-bit halves. Also
 * counts the tokens that rank above the chosen one. */
static uint64_t sum_row(const row *r, int32_t *above)
{
    int32_t token = r->result->token;
    float chosen = r->logits[token];
    uint64_t total = 0;
    *above = 0;
    for (int32_t start = 0; start < r->vocab; start += HASH_TILE) {
        vi high = {0}, low = {0}, ahead = {0};
        for (int32_t i = start; i < MIN(start + HASH_TILE, r->vocab); i += LANES) {
            vf x = logits_at(r, i), scaled = vexp(x - r->result->peak) * 0x1p20f;
            vi whole = vtruncate(scaled);
            high += whole;
            low += vtruncate((scaled - __builtin_convertvector(whole, vf)) * 0x1p20f);
            ahead -= (x > chosen) | ((x == chosen) & (vlanes() + i < token));
        }
        for (int lane = 0; lane < LANES; lane++) {
            total += ((uint64_t)high[lane] << 20) + (uint64_t)low[lane];
            *above += ahead[lane];
        }
    }
    return total;
}

static void logprobs_task(void *context, size_t index, int thread)
{
    row r = row_of(context, index, thread);
    draw_result *result = r.result;
    if (result->fault || r.draw->top_count < 0)
        return;
    int32_t above;
    float log_of_total = log_total(sum_row(&r, &above));
    result->rank = above + 1;
    result->logprob = logprob_of(r.logits[result->token], result->peak, log_of_total);
    size_t n = r.draw->top_count ? list_best(&r, r.draw->top_count, -INFINITY, 0, 0) : 0;
    for (size_t i = 0; i < n; i++) {
        size_t place = 0;
        for (size_t j = 0; j < n; j++)
            place += r.list[j].key > r.list[i].key;
        int32_t token = rank_key_token(r.list[i].key);
        result->top_tokens[place] = token;
        result->top_logprobs[place] = logprob_of(r.logits[token], result->peak, log_of_total);
    }
}

void cpu_logprobs(kernel_table *t, const logit_args *a)
{
    run_tasks(t, (size_t)a->n_rows, logprobs_task, a);
}
