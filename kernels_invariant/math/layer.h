/* The per-element steps of a layer. Shared by C and CUDA. */
#pragma once

#include "kernels_invariant/math/elementary.h"

enum {
    PRODUCT_CHUNK = 256, /* products in one chain of fused multiply-adds */
    SUM_LANES = 32,
};

/* The largest score of a row that has seen no key. Saturation keeps real scores above it. */
#define EMPTY_PEAK (-0x1p100f)

MATH_FN float rms_factor(float sum_of_squares, int32_t width, float eps)
{
    return 1.0f / sqrtf(sum_of_squares / (float)width + eps);
}

MATH_FN float silu_divisor(float gate)
{
    return 1.0f + exp_f32(-gate);
}

MATH_FN float silu_gate(float gate, float up)
{
    return gate / silu_divisor(gate) * up;
}

MATH_FN float sigmoid_gate(float gate, float x)
{
    return x / silu_divisor(gate);
}

#define GELU_SLOPE 0x1.da671p-3f
#define GELU_POLYNOMIAL                                                                            \
    {0x1.0fb844p-1f, -0x1.7401c6p-1f, 0x1.6be1c6p-1f, -0x1.23531cp-3f, 0x1.04f20cp-3f}

/* x Φ(x), with Φ's tail from Abramowitz and Stegun's formula 7.1.26. */
MATH_FN float gelu(float x)
{
    const float c[] = GELU_POLYNOMIAL;
    float t = 1.0f / fmaf(fabsf(x), GELU_SLOPE, 1.0f), p = c[0];
    for (int i = 1; i < 5; i++)
        p = fmaf(p, t, c[i]);
    float tail = p * t * exp_f32(x * x * -0.5f);
    return x * (x < 0.0f ? tail : 1.0f - tail);
}

/* A NaN gives a NaN. */
MATH_FN float tanh_f32(float x)
{
    return x != x ? x : 1.0f - 2.0f / (1.0f + exp_f32(x + x));
}

/* Turns the pair (low, high), which are half of the turned elements apart. */
MATH_FN void rotate_pair(float *low, float *high, float cosine, float sine)
{
    float a = *low, b = *high;
    *low = fmaf(a, cosine, -(b * sine));
    *high = fmaf(b, cosine, a * sine);
}

/* A NaN gives +0. */
MATH_FN float saturate_to(float x, float limit)
{
    return x != x ? 0.0f : x > limit ? limit : x < -limit ? -limit : x;
}

/* The first key that a query sees. A window of 0 is none. */
MATH_FN int32_t first_key(int32_t position, int32_t window)
{
    return window && position >= window ? position - window + 1 : 0;
}

/* What a difference of scores is multiplied by, before exp_f32 or else exp2_cubic. A `given`
 * scale of 0 stands for 1 / sqrt(head_dim). */
MATH_FN float attention_scale(int base_two, int32_t head_dim, double given)
{
    double unit = base_two ? F64_LOG2E : 1.0;
    return (float)(given != 0 ? unit * given : unit / sqrt((double)head_dim));
}

MATH_FN float fold_value(float total, float total_factor, float part, float part_factor)
{
    return fmaf(part, part_factor, total * total_factor);
}

/* Adding +0 erases the sign of a zero, the only trace that an empty page or segment leaves. */
MATH_FN float normalise(float total, float sum)
{
    return fmaf(total, 1.0f / sum, 0.0f);
}

/* A query's sum of weights, with its head's sink. `scale` is attention_scale for base e, in every
 * profile. */
MATH_FN float sum_with_sink(float sum, float peak, float scale, float sink)
{
    return sum + exp_f32(fmaf(-peak, scale, sink));
}
