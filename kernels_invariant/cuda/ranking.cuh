/* Sums, maxima and selection over one row of logits, by one thread block. Every thread must call
 * each function, and gets the same answer. All are on integers, so their order is free. */
#pragma once

#include "kernels_invariant/cuda/launch.cuh"
#include "kernels_invariant/math/sampling.h"

constexpr int MAX_RANKING_THREADS = 1024, DIGIT_BITS = 11, BINS = 1 << DIGIT_BITS;

struct ranking_memory {
    uint64_t of_warps[MAX_RANKING_THREADS / WARP];
    /* Shared memory has no quick 64-bit atomic add, so a bin's sum is in two halves. */
    struct bin {
        uint32_t low, high, members;
    } bins[BINS];
    struct {
        uint64_t above; /* the sum of the higher bins */
        uint32_t digit, members;
    } chosen;
    uint64_t leaders[MAX_TOP_LOGPROBS];
    uint32_t n_leaders;
};

DEVICE ranking_memory &ranking()
{
    return *(ranking_memory *)shared_memory();
}

/* Calls visit(token, logit) for this thread's share of the row, with eight loads in flight. */
template <class Visit> DEVICE void for_each_logit(const float *logits, int vocab, Visit visit)
{
    constexpr int BATCH = 8;
    int stride = (int)blockDim.x;
    for (int first = (int)threadIdx.x; first < vocab; first += BATCH * stride) {
        float batch[BATCH];
        UNROLL
        for (int i = 0; i < BATCH; i++)
            batch[i] = logits[min(first + i * stride, vocab - 1)];
        UNROLL
        for (int i = 0; i < BATCH; i++)
            if (first + i * stride < vocab)
                visit(first + i * stride, batch[i]);
    }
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

DEVICE void add_to_bin(ranking_memory::bin &bin, uint64_t amount)
{
    uint32_t low = (uint32_t)amount, carry = atomicAdd(&bin.low, low) + low < low;
    if (amount >> 32 || carry)
        atomicAdd(&bin.high, (uint32_t)(amount >> 32) + carry);
    atomicAdd(&bin.members, 1u);
}

/* Sets `chosen` to the bin in which the sum from the top reaches `wanted`. It stays as it is if
 * the sum never does. */
DEVICE void choose_bin(uint64_t wanted)
{
    ranking_memory &m = ranking();
    int each = BINS / (int)blockDim.x, top = BINS - 1 - (int)threadIdx.x * each;
    auto sum_of = [&](int digit) { return (uint64_t)m.bins[digit].high << 32 | m.bins[digit].low; };
    uint64_t mine = 0;
    for (int digit = top; digit > top - each; digit--)
        mine += sum_of(digit);
    uint64_t in_warp = warp_running_sum(mine), of_warp = gather_from_warps(in_warp);
    uint64_t above = warp_sum(lane() < warp() ? of_warp : 0) + in_warp - mine;
    for (int digit = top; digit > top - each && above < wanted; above += sum_of(digit--))
        if (above + sum_of(digit) >= wanted)
            m.chosen = {above, (uint32_t)digit, m.bins[digit].members};
    __syncthreads();
}

/* A threshold on rank_key that keeps the fewest best tokens whose measure(key, logit) adds up to
 * `wanted`; or 0, if all together fall short. There is no sort: it is found a digit at a time. */
template <class Measure>
DEVICE uint64_t select_best(const float *logits, int vocab, uint64_t wanted, Measure measure)
{
    ranking_memory &m = ranking();
    uint64_t prefix = 0, known = 0; /* the digits found so far, and their mask */
    for (int shift = 64 - DIGIT_BITS;; shift = max(shift - DIGIT_BITS, 0)) {
        for (int digit = (int)threadIdx.x; digit < BINS; digit += (int)blockDim.x)
            m.bins[digit] = {};
        __syncthreads(); /* and every thread has read the last choice */
        if (threadIdx.x == 0)
            m.chosen = {};
        for_each_logit(logits, vocab, [&](int token, float logit) {
            uint64_t key = rank_key(logit, token);
            uint64_t amount = (key & known) == prefix ? measure(key, logit) : 0;
            if (amount)
                add_to_bin(m.bins[key >> shift & (BINS - 1)], amount);
        });
        __syncthreads();
        choose_bin(wanted);
        prefix |= (uint64_t)m.chosen.digit << shift;
        known |= (uint64_t)(BINS - 1) << shift;
        wanted -= m.chosen.above;
        if (m.chosen.members <= 1 || shift == 0)
            return prefix;
    }
}

DEVICE uint64_t select_top(const float *logits, int vocab, int count)
{
    return select_best(logits, vocab, count, [](uint64_t, float) { return 1; });
}
