/* The sampler. Three kernels pass over the parts of a row, and leave the last one little to do:
 *
 * - find_peaks adjusts the logits, and finds the best.
 * - fill_levels counts the tokens, or adds their weights, in levels by distance from the best.
 * - sift_tokens finds the level where top-k or top-p cuts. Tokens that are sure to stay add their
 *   weight to their part's, and those in doubt go on a list.
 * - draw_tokens makes the exact cut in that list, and walks to a part and then to a token. */
#include "kernels_invariant/cuda/ranking.cuh"

static_assert((int)ROW_PART <= BINS && (int)MAX_ROW_PARTS <= BINS && (int)SAMPLE_LEVELS <= BINS,
              "each is laid out in the bins");

struct sample_job {
    logit_args a;
    int vocab, parts;
    sample_notes *notes; /* [n_rows] */
    float *adjusted;     /* [n_rows][vocab] */
    int32_t *doubtful;   /* [n_rows][vocab] */
};

/* What every kernel knows of its row. */
struct sample_row {
    draw d;
    bool drawn, altered;
    const float *raw;
    float *adjusted;
    const float *logits; /* those that the draw is made from */
    sample_notes &notes;
    int32_t *doubtful;
};

DEVICE sample_row row_of(const sample_job &job)
{
    size_t row = blockIdx.x, first = row * job.vocab;
    draw d = job.a.draws[row];
    bool drawn = job.a.results[row].fault != DRAW_NOT_FINITE && d.given < 0;
    bool altered = d.mask >= 0 || d.n_adjustments > 0;
    const float *raw = job.a.logits + first;
    float *adjusted = job.adjusted + first;
    return {d,
            drawn,
            altered,
            raw,
            adjusted,
            altered ? adjusted : raw,
            job.notes[row],
            job.doubtful + first};
}

DEVICE void adjust_part(const sample_job &job, const sample_row &row)
{
    const draw &d = row.d;
    token_set part = part_of(row.raw, job.vocab, (int)blockIdx.y);
    auto allowed = [&](int token) {
        return d.mask < 0 ||
               job.a.masks[(size_t)d.mask * CEIL_DIV(job.vocab, 32) + token / 32] >> token % 32 & 1;
    };
    for_each_logit(part, [&](int token, float logit) {
        row.adjusted[token] = allowed(token) ? logit : -INFINITY;
    });
    __syncthreads();
    for_each_below(d.n_adjustments, [&](int i) {
        const adjustment *change = &job.a.adjustments[d.first_adjustment + i];
        if (change->token / ROW_PART == (int)blockIdx.y && allowed(change->token))
            row.adjusted[change->token] = adjusted_logit(row.raw[change->token], change, &d);
    });
    __syncthreads();
}

static __global__ void __launch_bounds__(RANKING_THREADS) find_peaks(sample_job job)
{
    follow_previous_kernel();
    sample_row row = row_of(job);
    if (!row.drawn)
        return;
    if (row.altered)
        adjust_part(job, row);
    uint64_t best = 0;
    for_each_logit(part_of(row.logits, job.vocab, (int)blockIdx.y),
                   [&](int token, float logit) { best = max(best, rank_key(logit, token)); });
    best = block_max(best);
    if (threadIdx.x == 0)
        row.notes.best_keys[blockIdx.y] = best;
    if (blockIdx.y > 0)
        return;
    for_each_below(SAMPLE_LEVELS, [&](int i) { row.notes.levels[i] = 0; });
    if (threadIdx.x == 0)
        row.notes.n_doubtful = 0;
}

DEVICE int best_token(const sample_job &job, const sample_row &row)
{
    uint64_t best = 0;
    for_each_below(job.parts, [&](int i) { best = max(best, row.notes.best_keys[i]); });
    return rank_key_token(block_max(best));
}

/* Never rises with the logit. From SAMPLE_LEVELS on, where exp is below 2^-40, a token weighs 0. */
DEVICE int level_of(float logit, float peak, const draw &d)
{
    constexpr float WEIGHTLESS = 28.0f;
    float distance = (peak - logit) / d.temperature;
    return distance < WEIGHTLESS ? (int)(distance * ((SAMPLE_LEVELS - 1) / WEIGHTLESS))
                                 : SAMPLE_LEVELS;
}

DEVICE bool cuts(const draw &d)
{
    return d.top_k || d.top_p < 1.0f;
}

static __global__ void __launch_bounds__(RANKING_THREADS) fill_levels(sample_job job)
{
    follow_previous_kernel();
    sample_row row = row_of(job);
    const draw &d = row.d;
    if (!row.drawn || d.temperature == 0.0f || !cuts(d))
        return;
    float peak = row.logits[best_token(job, row)];
    fill_bins(SAMPLE_LEVELS, [&] {
        for_each_logit(part_of(row.logits, job.vocab, (int)blockIdx.y), [&](int, float logit) {
            int level = level_of(logit, peak, d);
            if (level < SAMPLE_LEVELS)
                add_to_bin(level, d.top_k ? 1 : token_weight(logit, peak, &d));
        });
    });
    for_each_below(SAMPLE_LEVELS, [&](int i) {
        if (sum_in_bin(i))
            atomicAdd(&row.notes.levels[i], (unsigned long long)sum_in_bin(i));
    });
}

/* The levels whose tokens are in doubt. Those before them stay, and those after them go. */
struct level_range {
    int first, end;
};

/* Top-p takes its share of what top-k leaves, so under top-k every token is in doubt. */
DEVICE level_range doubtful_levels(const sample_row &row)
{
    const draw &d = row.d;
    if (!cuts(d))
        return {SAMPLE_LEVELS, SAMPLE_LEVELS};
    fill_bins(SAMPLE_LEVELS, [&] {
        for_each_below(SAMPLE_LEVELS, [&](int i) { add_to_bin(i, row.notes.levels[i]); });
    });
    auto cut = choose_bin(SAMPLE_LEVELS, [&](uint64_t total) {
        return d.top_k ? (uint64_t)d.top_k : nucleus_weight(total, d.top_p);
    });
    return {d.top_k ? 0 : (int)cut.bin, cut.members ? (int)cut.bin + 1 : SAMPLE_LEVELS};
}

static __global__ void __launch_bounds__(RANKING_THREADS) sift_tokens(sample_job job)
{
    follow_previous_kernel();
    sample_row row = row_of(job);
    if (!row.drawn || row.d.temperature == 0.0f)
        return;
    float peak = row.logits[best_token(job, row)];
    level_range doubt = doubtful_levels(row);
    uint64_t sure = 0;
    for_each_logit(part_of(row.logits, job.vocab, (int)blockIdx.y), [&](int token, float logit) {
        int level = level_of(logit, peak, row.d);
        if (level < doubt.first)
            sure += token_weight(logit, peak, &row.d);
        else if (level < doubt.end)
            row.doubtful[atomicAdd(&row.notes.n_doubtful, 1)] = token;
    });
    sure = block_sum(sure);
    if (threadIdx.x == 0)
        row.notes.sure_weights[blockIdx.y] = sure;
}

/* Gives the tokens from some rank up their weights, and the others none. */
struct weigher {
    const draw &d;
    float peak;
    uint64_t least_key;

    __device__ __forceinline__ uint64_t operator()(uint64_t key, float logit) const
    {
        return key >= least_key ? token_weight(logit, peak, &d) : 0;
    }
};

/* The weights after top-k and top-p. */
DEVICE weigher make_cut(const sample_job &job, const sample_row &row, const token_set &doubtful,
                        float peak)
{
    const draw &d = row.d;
    weigher weigh = {d, peak, d.top_k ? select_top(doubtful, d.top_k) : 0};
    if (d.top_p < 1.0f) {
        uint64_t sure = 0, total = 0;
        for_each_below(job.parts, [&](int i) { sure += row.notes.sure_weights[i]; });
        if (d.top_k)
            for_each_logit(doubtful,
                           [&](int i, float logit) { total += weigh(rank_key(logit, i), logit); });
        else
            for_each_below(SAMPLE_LEVELS, [&](int i) { total += row.notes.levels[i]; });
        uint64_t wanted = nucleus_weight(block_sum(total), d.top_p) - block_sum(sure);
        weigh.least_key = max(weigh.least_key, select_best(doubtful, wanted, weigh));
    }
    /* A threshold holds only among the listed tokens. The key of the last that stays holds in the
     * whole row. */
    uint64_t inverse = 0;
    for_each_logit(doubtful, [&](int token, float logit) {
        uint64_t key = rank_key(logit, token);
        inverse = max(inverse, key >= weigh.least_key ? ~key : 0);
    });
    weigh.least_key = doubtful.count ? ~block_max(inverse) : 0;
    return weigh;
}

/* Walks the parts, and then the tokens of one, to the point that the draw's number picks. */
DEVICE int draw_token(const sample_job &job, const sample_row &row, float peak)
{
    token_set doubtful = {row.logits, 0, row.notes.n_doubtful, row.doubtful};
    weigher weigh = make_cut(job, row, doubtful, peak);
    fill_bins(job.parts, [&] {
        for_each_below(job.parts, [&](int i) { add_to_bin(i, row.notes.sure_weights[i]); });
        for_each_logit(doubtful, [&](int token, float logit) {
            add_to_bin(token / ROW_PART, weigh(rank_key(logit, token), logit));
        });
    });
    uint64_t point = 0;
    auto holder = choose_bin(job.parts, [&](uint64_t total) {
        point = multiply_high(row.d.random, total);
        return point + 1;
    });
    token_set part = part_of(row.logits, job.vocab, (int)holder.bin);
    fill_bins(part.count, [&] {
        for_each_logit(part, [&](int token, float logit) {
            add_to_bin(token - part.first, weigh(rank_key(logit, token), logit));
        });
    });
    return part.first +
           (int)choose_bin(part.count, [&](uint64_t) { return point + 1 - holder.before; }).bin;
}

static __global__ void __launch_bounds__(RANKING_THREADS, 1) draw_tokens(sample_job job)
{
    follow_previous_kernel();
    sample_row row = row_of(job);
    draw_result &result = job.a.results[blockIdx.x];
    if (!row.drawn) {
        if (threadIdx.x == 0)
            result.token = result.fault ? 0 : row.d.given;
        return;
    }
    int token = best_token(job, row);
    float peak = row.logits[token];
    if (peak > -INFINITY && row.d.temperature != 0.0f)
        token = draw_token(job, row, peak);
    if (threadIdx.x == 0) {
        result.token = peak > -INFINITY ? token : 0;
        result.fault = peak > -INFINITY ? DRAW_OK : DRAW_NOTHING_ALLOWED;
    }
}

void cuda_sample(kernel_table *t, const logit_args *a)
{
    int vocab = t->limits.vocab, parts = CEIL_DIV(vocab, ROW_PART);
    auto *notes = (sample_notes *)((cuda_table *)t)->scratch;
    auto *adjusted = (float *)(notes + a->n_rows);
    auto *doubtful = (int32_t *)(adjusted + (size_t)a->n_rows * vocab);
    sample_job job = {*a, vocab, parts, notes, adjusted, doubtful};
    launch_ranking(t, "sample: peaks", find_peaks, job, parts);
    launch_ranking(t, "sample: levels", fill_levels, job, parts);
    launch_ranking(t, "sample: sifting", sift_tokens, job, parts);
    launch_ranking(t, "sample: the draw", draw_tokens, job, 1);
}
