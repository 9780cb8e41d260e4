/* Logprobs: each part of a row finds its share of the total and of the rank, and its own best
 * tokens. Then one block for each row adds those up, and ranks the best of the best. */
#include "kernels_invariant/cuda/ranking.cuh"

struct part_sums {
    uint64_t total, rank;
};

struct logprob_job {
    logit_args a;
    int vocab, parts;
    part_sums *sums; /* [n_rows][parts] */
    int32_t
        *leaders; /* [n_rows][parts x MAX_TOP_LOGPROBS]; a part lists top_count, or all it has */
};

static_assert(sizeof(part_sums) + MAX_TOP_LOGPROBS * sizeof(int32_t) <= ROW_PART,
              "the sampler's scratch memory has room");

/* How many alternatives this block's row wants, or -1 for no logprobs. */
DEVICE int top_count_of(const logprob_job &job)
{
    return job.a.results[blockIdx.x].fault ? -1 : job.a.draws[blockIdx.x].top_count;
}

DEVICE int32_t *leaders_of(const logprob_job &job)
{
    return job.leaders + (size_t)blockIdx.x * job.parts * MAX_TOP_LOGPROBS;
}

/* Calls report(place, token) for each of the `count` best, which are 1 or more. */
template <class Report> DEVICE void rank_leaders(const token_set &set, int count, Report report)
{
    ranking_memory &m = ranking();
    if (threadIdx.x == 0)
        m.n_leaders = 0;
    uint64_t least_key = select_top(set, count);
    for_each_logit(set, [&](int token, float logit) {
        if (rank_key(logit, token) >= least_key)
            m.leaders[atomicAdd(&m.n_leaders, 1u)] = rank_key(logit, token);
    });
    __syncthreads();
    if (threadIdx.x >= m.n_leaders)
        return;
    int place = 0;
    for (uint32_t i = 0; i < m.n_leaders; i++)
        place += m.leaders[i] > m.leaders[threadIdx.x];
    report(place, rank_key_token(m.leaders[threadIdx.x]));
}

static __global__ void __launch_bounds__(RANKING_THREADS) sum_parts(logprob_job job)
{
    follow_previous_kernel();
    int count = top_count_of(job);
    if (count < 0)
        return;
    const draw_result &result = job.a.results[blockIdx.x];
    const float *raw = job.a.logits + (size_t)blockIdx.x * job.vocab;
    token_set part = part_of(raw, job.vocab, (int)blockIdx.y);
    float peak = result.peak;
    uint64_t own_key = rank_key(raw[result.token], result.token), total = 0, rank = 0;
    for_each_logit(part, [&](int token, float logit) {
        total += whole_weight(exp_f32(logit - peak));
        rank += rank_key(logit, token) >= own_key;
    });
    part_sums sums = {block_sum(total), block_sum(rank)};
    if (threadIdx.x == 0)
        job.sums[blockIdx.x * job.parts + blockIdx.y] = sums;
    int32_t *leaders = leaders_of(job) + blockIdx.y * count;
    if (count > 0)
        rank_leaders(part, count, [&](int place, int token) { leaders[place] = token; });
}

static __global__ void __launch_bounds__(RANKING_THREADS) report_logprobs(logprob_job job)
{
    follow_previous_kernel();
    int count = top_count_of(job);
    if (count < 0)
        return;
    draw_result &result = job.a.results[blockIdx.x];
    const float *raw = job.a.logits + (size_t)blockIdx.x * job.vocab;
    uint64_t total = 0, rank = 0;
    for_each_below(job.parts, [&](int i) {
        total += job.sums[blockIdx.x * job.parts + i].total;
        rank += job.sums[blockIdx.x * job.parts + i].rank;
    });
    float peak = result.peak, log_of_total = log_total(block_sum(total));
    rank = block_sum(rank);
    if (threadIdx.x == 0) {
        result.logprob = logprob_of(raw[result.token], peak, log_of_total);
        result.rank = (int32_t)rank;
    }
    if (count == 0)
        return;
    int last = job.parts - 1, listed = last * count + min(count, job.vocab - last * ROW_PART);
    rank_leaders({raw, 0, listed, leaders_of(job)}, count, [&](int place, int token) {
        result.top_tokens[place] = token;
        result.top_logprobs[place] = logprob_of(raw[token], peak, log_of_total);
    });
}

void cuda_logprobs(kernel_table *t, const logit_args *a)
{
    int vocab = t->limits.vocab, parts = CEIL_DIV(vocab, ROW_PART);
    auto *sums = (part_sums *)((cuda_table *)t)->scratch;
    logprob_job job = {*a, vocab, parts, sums, (int32_t *)(sums + (size_t)a->n_rows * parts)};
    launch_ranking(t, "logprobs: parts", sum_parts, job, parts);
    launch_ranking(t, "logprobs: rows", report_logprobs, job, 1);
}
