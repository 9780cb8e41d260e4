/* The per-token steps of sampling. Shared by C and CUDA. */
#pragma once

#include <float.h>

#include "kernels_invariant/math/layer.h"
#include "kernels_invariant/table.h"

/* Bias, then the penalties. The result is finite. */
MATH_FN float adjusted_logit(float logit, const adjustment *a, const draw *d)
{
    logit += a->bias;
    if (a->repeat)
        logit = logit > 0.0f ? logit / d->repetition : logit * d->repetition;
    if (a->count)
        logit = (logit - d->frequency * (float)a->count) - d->presence;
    return saturate_to(logit, FLT_MAX);
}

/* Larger for a larger logit and, between equal ones, for the lower token. Never 0. */
MATH_FN uint64_t rank_key(float logit, int32_t token)
{
    uint32_t u = f32_bits(logit + 0.0f);
    return (uint64_t)(u >> 31 ? ~u : u | 0x80000000u) << 32 | ~(uint32_t)token;
}

MATH_FN int32_t rank_key_token(uint64_t key)
{
    return (int32_t)~(uint32_t)key;
}

/* A share from 0 to 1 as a whole number of 2^-40ths, so that sums of them have no order. */
MATH_FN uint64_t whole_weight(float share)
{
    return (uint64_t)(int64_t)(share * 0x1p40f);
}

/* 0 if the token is masked, too unlikely to weigh anything, or under min-p. */
MATH_FN uint64_t token_weight(float logit, float peak, const draw *d)
{
    uint64_t weight = whole_weight(exp_f32((logit - peak) / d->temperature));
    return weight < whole_weight(d->min_p) ? 0 : weight;
}

MATH_FN uint64_t multiply_high(uint64_t a, uint64_t b)
{
    return (uint64_t)((unsigned __int128)a * b >> 64);
}

/* The weight that top-p keeps at least, of `total`; 1 or more, so that the best token stays. */
MATH_FN uint64_t nucleus_weight(uint64_t total, float top_p)
{
    unsigned __int128 exact = (unsigned __int128)total * whole_weight(top_p);
    uint64_t wanted = (uint64_t)((exact + (((uint64_t)1 << 40) - 1)) >> 40);
    return wanted ? wanted : 1;
}

/* `total` is the sum over the row of whole_weight(exp_f32(logit - peak)). */
MATH_FN float log_total(uint64_t total)
{
    return (float)log_f64((double)total * 0x1p-40);
}

MATH_FN float logprob_of(float logit, float peak, float log_of_total)
{
    return ((logit - peak) - log_of_total) + 0.0f;
}
