/* Sums, maxima and selection among logits, by one thread block. Every thread must call each
 * function, and gets the same answer. All are on integers, so their order is free.
 *
 * A row is cut into parts of one block each. Kernels that work on the parts leave what they find in
 * the row's scratch memory, and a last one, with a block for each row, brings it together. */
#pragma once

#include "kernels_invariant/cuda/launch.cuh"
#include "kernels_invariant/math/sampling.h"

constexpr int RANKING_THREADS = 256, DIGIT_BITS = 11, BINS = 1 << DIGIT_BITS;

struct ranking_memory {
    uint64_t of_warps[RANKING_THREADS / WARP];
    /* Shared memory has no quick 64-bit atomic add, so a bin's sum is in two halves. */
    struct bin {
        uint32_t low, high, members;
    } bins[BINS];
    struct choice {
        uint64_t before; /* the sum of the earlier bins */
        uint32_t bin, members;
    } chosen;
    uint64_t leaders[MAX_TOP_LOGPROBS];
    uint32_t n_leaders;
};

DEVICE ranking_memory &ranking()
{
    return *(ranking_memory *)shared_memory();
}

/* The grid is rows, and then parts or 1. */
template <class Job>
static void launch_ranking(kernel_table *t, const char *name, void (*kernel)(Job), const Job &job,
                           int parts)
{
    launch(t, name, kernel,
           {dim3(job.a.n_rows, parts), threads_for(t->limits.vocab, 8, RANKING_THREADS),
            sizeof(ranking_memory)},
           job);
}

/* Some tokens of a row: a run of them from `first`, or else those that a list names. */
struct token_set {
    const float *logits; /* the whole row's */
    int first, count;
    const int32_t *list = nullptr;
};

DEVICE token_set part_of(const float *logits, int vocab, int part)
{
    return {logits, part * ROW_PART, min(vocab - part * ROW_PART, (int)ROW_PART)};
}

/* Calls visit(token, logit) for this thread's share, with eight loads in flight. */
template <class Visit> DEVICE void for_each_logit(const token_set &set, Visit visit)
{
    constexpr int BATCH = 8;
    int stride = (int)blockDim.x;
    for (int first = (int)threadIdx.x; first < set.count; first += BATCH * stride) {
        int tokens[BATCH];
        float logits[BATCH];
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            int index = min(first + i * stride, set.count - 1);
            tokens[i] = set.list ? set.list[index] : set.first + index;
        }
        UNROLL
        for (int i = 0; i < BATCH; i++)
            logits[i] = set.logits[tokens[i]];
        UNROLL
        for (int i = 0; i < BATCH; i++)
            if (first + i * stride < set.count)
                visit(tokens[i], logits[i]);
    }
}

/* Calls visit(i) for this thread's share of the numbers below `count`. */
template <class Visit> DEVICE void for_each_below(int count, Visit visit)
{
    for (int i = (int)threadIdx.x; i < count; i += (int)blockDim.x)
        visit(i);
}

/* Gives lane w the value of warp w's last lane, or 0 if there is no such warp. */
DEVICE uint64_t gather_from_warps(uint64_t value)
{
    if (lane() == WARP - 1)
        ranking().of_warps[warp()] = value;
    __syncthreads();
    value = lane() < (int)blockDim.x / WARP ? ranking().of_warps[lane()] : 0;
    __syncthreads(); /* or the next call could overwrite it first */
    return value;
}

DEVICE uint64_t block_max(uint64_t value)
{
    return warp_max(gather_from_warps(warp_max(value)));
}

DEVICE uint64_t block_sum(uint64_t value)
{
    return warp_sum(gather_from_warps(warp_sum(value)));
}

/* The sum over this lane and those below it. */
DEVICE uint64_t warp_running_sum(uint64_t value)
{
    UNROLL
    for (int reach = 1; reach < WARP; reach *= 2) {
        uint64_t below = __shfl_up_sync(ALL_LANES, value, reach);
        value += lane() >= reach ? below : 0;
    }
    return value;
}

DEVICE uint64_t sum_in_bin(int index)
{
    return (uint64_t)ranking().bins[index].high << 32 | ranking().bins[index].low;
}

DEVICE void add_to_bin(int index, uint64_t amount)
{
    if (!amount)
        return;
    ranking_memory::bin &bin = ranking().bins[index];
    uint32_t low = (uint32_t)amount, carry = atomicAdd(&bin.low, low) + low < low;
    if (amount >> 32 || carry)
        atomicAdd(&bin.high, (uint32_t)(amount >> 32) + carry);
    atomicAdd(&bin.members, 1u);
}

/* Leaves in the first `count` bins just what `fill` adds to them. */
template <class Fill> DEVICE void fill_bins(int count, Fill fill)
{
    for_each_below(count, [](int i) { ranking().bins[i] = {}; });
    __syncthreads(); /* and every thread has read the last choice */
    if (threadIdx.x == 0)
        ranking().chosen = {};
    fill();
    __syncthreads();
}

/* Of the `count` bins just filled, the one in which the running sum reaches wanted(total), which is
 * 1 or more. It has no members if the sum never does. */
template <class Wanted> DEVICE ranking_memory::choice choose_bin(int count, Wanted wanted_of)
{
    ranking_memory &m = ranking();
    int each = CEIL_DIV(count, (int)blockDim.x), first = (int)threadIdx.x * each;
    int end = min(first + each, count);
    uint64_t mine = 0;
    for (int i = first; i < end; i++)
        mine += sum_in_bin(i);
    uint64_t in_warp = warp_running_sum(mine), of_warp = gather_from_warps(in_warp);
    uint64_t wanted = wanted_of(warp_sum(of_warp));
    uint64_t before = warp_sum(lane() < warp() ? of_warp : 0) + in_warp - mine;
    for (int i = first; i < end && before < wanted; before += sum_in_bin(i++))
        if (before + sum_in_bin(i) >= wanted)
            m.chosen = {before, (uint32_t)i, m.bins[i].members};
    __syncthreads();
    return m.chosen;
}

/* A threshold on rank_key that keeps the fewest best tokens whose measure(key, logit) adds up to
 * `wanted`; or 0, if all together fall short. There is no sort: it is found a digit at a time. */
template <class Measure>
DEVICE uint64_t select_best(const token_set &set, uint64_t wanted, Measure measure)
{
    uint64_t prefix = 0, known = 0; /* the digits found so far, and their mask */
    for (int shift = 64 - DIGIT_BITS;; shift = max(shift - DIGIT_BITS, 0)) {
        fill_bins(BINS, [&] {
            for_each_logit(set, [&](int token, float logit) {
                uint64_t key = rank_key(logit, token);
                if ((key & known) == prefix)
                    add_to_bin((int)(~key >> shift & (BINS - 1)), measure(key, logit));
            });
        });
        auto found = choose_bin(BINS, [=](uint64_t) { return wanted; });
        if (!found.members)
            return 0;
        prefix |= (uint64_t)(BINS - 1 - found.bin) << shift;
        known |= (uint64_t)(BINS - 1) << shift;
        wanted -= found.before;
        if (found.members == 1 || shift == 0)
            return prefix;
    }
}

DEVICE uint64_t select_top(const token_set &set, int count)
{
    return select_best(set, count, [](uint64_t, float) { return 1; });
}
