/* Choosing each row's experts, and adding up their results, for every profile. */
#include "kernels_invariant/cuda/launch.cuh"
#include "kernels_invariant/math/layer.h"

/* ---- Routing: one warp a row ---- */

static_assert(MAX_CHOSEN_EXPERTS <= WARP, "a lane has one route");

struct routing {
    route_args a;
    float limit;
};

struct contender {
    float logit;
    int expert;
};

DEVICE bool beats(contender a, contender b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.expert < b.expert);
}

/* Takes it out of `logits`, whose entries each belong to one lane. Saturated logits are finite. */
DEVICE contender take_best(float *logits, int count)
{
    contender best = {-INFINITY, count};
    UNROLL_BY(8)
    for (int e = lane(); e < count; e += WARP)
        best = logits[e] > best.logit ? contender{logits[e], e} : best;
    UNROLL
    for (int w = WARP / 2; w >= 1; w /= 2) {
        contender other = {__shfl_xor_sync(ALL_LANES, best.logit, w),
                           __shfl_xor_sync(ALL_LANES, best.expert, w)};
        best = beats(other, best) ? other : best;
    }
    if (best.expert % WARP == lane())
        logits[best.expert] = -INFINITY;
    return best;
}

static __global__ void __launch_bounds__(WARP) route_rows(routing job)
{
    follow_previous_kernel();
    const experts_shape &s = job.a.shape;
    const float *raw = job.a.logits + (size_t)blockIdx.x * (s.count + s.shared);
    float *logits = (float *)shared_memory(), *terms = logits + s.count + 1;
    bool has_nan = false;
    for (int e = lane(); e < s.count + s.shared; e += WARP)
        copy_word_async(shared_address(logits + e), raw + e);
    copy_commit();
    copy_wait<0>();
    for (int e = lane(); e < s.count + s.shared; e += WARP) {
        float logit = logits[e];
        has_nan |= logit != logit;
        logits[e] = saturate_to(logit, job.limit);
    }
    has_nan = __any_sync(ALL_LANES, has_nan);

    contender own = {}; /* lane j has the j-th best */
    for (int j = 0; j < s.chosen; j++) {
        contender best = take_best(logits, s.count);
        own = j == lane() ? best : own;
    }
    float gain = job.a.gains ? job.a.gains[own.expert] : 1.0f;
    int place = 0;
    for (int j = 0; j < s.chosen; j++)
        place += __shfl_sync(ALL_LANES, own.expert, j) < own.expert;
    float peak = __shfl_sync(ALL_LANES, own.logit, 0), weight = exp_f32(own.logit - peak);

    for (int e = lane(); !job.a.renormalise && e < s.count; e += WARP)
        if (logits[e] != -INFINITY)
            terms[e] = exp_f32(logits[e] - peak);
    if (lane() < s.chosen)
        terms[job.a.renormalise ? place : own.expert] = weight;
    __syncwarp();
    float sum = 0.0f;
    for (int i = 0; i < (job.a.renormalise ? s.chosen : s.count); i++)
        sum += terms[i];

    expert_route *routes = job.a.routes + (size_t)blockIdx.x * routes_per_row(s);
    if (lane() < s.chosen)
        routes[place] = {own.expert, has_nan ? NAN : weight / sum * gain};
    if (lane() == 0 && s.shared)
        routes[s.chosen] = {s.count, has_nan ? NAN : sigmoid_gate(logits[s.count], 1.0f)};
}

void cuda_route(kernel_table *t, const route_args *a)
{
    launch(t, "route", route_rows,
           {dim3(a->n_rows), WARP, (2 * a->shape.count + 1) * (int)sizeof(float)},
           {*a, t->profile->limit});
}

/* ---- Mixing: one thread a value ---- */

constexpr int MIX_THREADS = 256;

static __global__ void __launch_bounds__(MIX_THREADS) mix_rows(mix_args a)
{
    constexpr int BATCH = 8; /* routes whose loads are in flight together */
    follow_previous_kernel();
    const experts_shape &s = a.shape;
    size_t row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
    if (column >= (size_t)s.hidden)
        return;
    const expert_route *routes = a.routes + row * routes_per_row(s);
    const float *results = a.results + row * s.chosen * s.hidden + column;
    size_t at = row * s.hidden + column;
    float before = a.accumulate ? a.out[at] : 0.0f, shared = s.shared ? a.shared[at] : 0.0f;
    float shared_weight = s.shared ? routes[s.chosen].weight : 0.0f, y = 0.0f;
    for (int first = 0; first < s.chosen; first += BATCH) {
        float weights[BATCH], values[BATCH];
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            size_t j = min(first + i, s.chosen - 1);
            weights[i] = routes[j].weight;
            values[i] = results[j * s.hidden];
        }
        settle(values);
        UNROLL
        for (int i = 0; i < BATCH; i++)
            y = first + i < s.chosen ? fmaf(weights[i], values[i], y) : y;
    }
    y = s.shared ? fmaf(shared_weight, shared, y) : y;
    a.out[at] = a.accumulate ? before + y : y;
}

void cuda_mix(kernel_table *t, const mix_args *a)
{
    int threads = threads_for(a->shape.hidden, 1, MIX_THREADS);
    launch(t, "mix", mix_rows, {dim3(a->n_rows, CEIL_DIV(a->shape.hidden, threads)), threads}, *a);
}
