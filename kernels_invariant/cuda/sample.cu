/* The sampler and logprobs, with one thread block for each row of logits. */
#include "kernels_invariant/cuda/ranking.cuh"

struct sample_job {
    logit_args a;
    int vocab;
    float *adjusted; /* [n_rows][vocab] */
};

/* The row that the draw is made from: the raw one, unless something alters it. */
DEVICE const float *adjust_row(const sample_job &job, const draw &d)
{
    const float *raw = job.a.logits + (size_t)blockIdx.x * job.vocab;
    if (d.mask < 0 && d.n_adjustments == 0)
        return raw;
    float *logits = job.adjusted + (size_t)blockIdx.x * job.vocab;
    auto allowed = [&](int token) {
        return d.mask < 0 ||
               job.a.masks[(size_t)d.mask * CEIL_DIV(job.vocab, 32) + token / 32] >> token % 32 & 1;
    };
    for_each_logit(raw, job.vocab, [&](int token, float logit) {
        logits[token] = allowed(token) ? logit : -INFINITY;
    });
    __syncthreads();
    for (int i = (int)threadIdx.x; i < d.n_adjustments; i += (int)blockDim.x) {
        const adjustment *change = &job.a.adjustments[d.first_adjustment + i];
        if (allowed(change->token))
            logits[change->token] = adjusted_logit(raw[change->token], change, &d);
    }
    __syncthreads();
    return logits;
}

/* Walks the tokens by id to the point that `random` picks. Each warp sums a run of them, and the
 * one that holds the point goes through its run again. */
template <class Weigh>
DEVICE void walk_to_token(const float *logits, int vocab, uint64_t random, Weigh weigh,
                          int32_t *token)
{
    int run = CEIL_DIV(vocab, (int)blockDim.x) * WARP, first = warp() * run + lane();
    auto weight_of = [&](int i) {
        return i < vocab ? weigh(rank_key(logits[i], i), logits[i]) : 0;
    };
    uint64_t mine = 0;
    UNROLL_BY(4)
    for (int i = first; i < first + run; i += WARP)
        mine += weight_of(i);
    mine = warp_sum(mine);
    uint64_t of_warp = gather_from_warps(mine);
    /* In the warps after the point this wraps round, to more than any sum. */
    uint64_t point =
        multiply_high(random, warp_sum(of_warp)) - warp_sum(lane() < warp() ? of_warp : 0);
    if (point >= mine)
        return;
    for (int i = first; i < first + run; i += WARP) {
        uint64_t weight = weight_of(i), through = warp_running_sum(weight);
        if (through - weight <= point && point < through)
            *token = i;
        uint64_t all = __shfl_sync(ALL_LANES, through, WARP - 1);
        if (point < all)
            return;
        point -= all;
    }
}

DEVICE void draw_token(const float *logits, int vocab, const draw &d, float peak, int32_t *token)
{
    uint64_t least_key = 0;
    auto weigh = [&](uint64_t key, float logit) {
        return key >= least_key ? token_weight(logit, peak, &d) : 0;
    };
    if (d.top_k)
        least_key = select_top(logits, vocab, d.top_k);
    if (d.top_p < 1.0f) {
        uint64_t total = 0;
        for_each_logit(logits, vocab,
                       [&](int i, float logit) { total += weigh(rank_key(logit, i), logit); });
        uint64_t wanted = nucleus_weight(block_sum(total), d.top_p);
        least_key = max(least_key, select_best(logits, vocab, wanted, weigh));
    }
    walk_to_token(logits, vocab, d.random, weigh, token);
}

static __global__ void __launch_bounds__(MAX_RANKING_THREADS, 1) sample_rows(sample_job job)
{
    follow_previous_kernel();
    const draw d = job.a.draws[blockIdx.x];
    draw_result &result = job.a.results[blockIdx.x];
    if (result.fault || d.given >= 0) {
        if (threadIdx.x == 0)
            result.token = result.fault ? 0 : d.given;
        return;
    }
    const float *logits = adjust_row(job, d);
    uint64_t best_key = 0;
    for_each_logit(logits, job.vocab, [&](int token, float logit) {
        best_key = max(best_key, rank_key(logit, token));
    });
    int best = rank_key_token(block_max(best_key));
    float peak = logits[best];
    if (peak > -INFINITY && d.temperature != 0.0f) {
        draw_token(logits, job.vocab, d, peak, &result.token);
    } else if (threadIdx.x == 0) {
        result.token = peak > -INFINITY ? best : 0;
        result.fault = peak > -INFINITY ? DRAW_OK : DRAW_NOTHING_ALLOWED;
    }
}

DEVICE void report_leaders(const float *raw, int vocab, int count, float log_of_total,
                           draw_result &result)
{
    ranking_memory &m = ranking();
    if (threadIdx.x == 0)
        m.n_leaders = 0;
    uint64_t least_key = select_top(raw, vocab, count);
    for_each_logit(raw, vocab, [&](int token, float logit) {
        if (rank_key(logit, token) >= least_key)
            m.leaders[atomicAdd(&m.n_leaders, 1u)] = rank_key(logit, token);
    });
    __syncthreads();
    if ((int)threadIdx.x >= count)
        return;
    int place = 0, token = rank_key_token(m.leaders[threadIdx.x]);
    for (int i = 0; i < count; i++)
        place += m.leaders[i] > m.leaders[threadIdx.x];
    result.top_tokens[place] = token;
    result.top_logprobs[place] = logprob_of(raw[token], result.peak, log_of_total);
}

static __global__ void __launch_bounds__(MAX_RANKING_THREADS, 1) logprob_rows(sample_job job)
{
    follow_previous_kernel();
    int count = job.a.draws[blockIdx.x].top_count;
    draw_result &result = job.a.results[blockIdx.x];
    if (result.fault || count < 0)
        return;
    const float *raw = job.a.logits + (size_t)blockIdx.x * job.vocab;
    float peak = result.peak;
    uint64_t own_key = rank_key(raw[result.token], result.token), total = 0, rank = 0;
    for_each_logit(raw, job.vocab, [&](int token, float logit) {
        total += whole_weight(exp_f32(logit - peak));
        rank += rank_key(logit, token) >= own_key;
    });
    float log_of_total = log_total(block_sum(total));
    rank = block_sum(rank);
    if (threadIdx.x == 0) {
        result.logprob = logprob_of(raw[result.token], peak, log_of_total);
        result.rank = (int32_t)rank;
    }
    if (count > 0)
        report_leaders(raw, job.vocab, count, log_of_total, result);
}

static void launch_ranking(kernel_table *t, const char *name, void (*kernel)(sample_job),
                           const logit_args *a)
{
    int vocab = t->limits.vocab;
    launch(t, name, kernel,
           {dim3(a->n_rows), threads_for(vocab, 32, MAX_RANKING_THREADS), sizeof(ranking_memory)},
           {*a, vocab, (float *)((cuda_table *)t)->scratch});
}

void cuda_sample(kernel_table *t, const logit_args *a)
{
    launch_ranking(t, "sample", sample_rows, a);
}

void cuda_logprobs(kernel_table *t, const logit_args *a)
{
    launch_ranking(t, "logprobs", logprob_rows, a);
}
