/* The functions of math/, lane by lane with the same bits. */
#pragma once

#include "base/mem.h"
#include "kernels_invariant/cpu/simd.h"
#include "kernels_invariant/math/layer.h"

/* exp_f32, for x <= 64 or NaN. */
INLINE vf vexp(vf x)
{
    const float c[] = EXP_POLYNOMIAL;
    vi in_range = x >= -EXP_RANGE;
    vf rounded = vfma(x, vsplat(EXP_LOG2E), vsplat(ROUNDER_F32)), n = rounded - ROUNDER_F32;
    vf r = vfma(n, vsplat(-EXP_LN2_LOW), vfma(n, vsplat(-EXP_LN2_HIGH), x)), p = vsplat(c[0]);
    UNROLL
    for (int i = 1; i < 7; i++)
        p = vfma(p, r, vsplat(c[i]));
    return (vf)(((vu)p + ((vu)rounded << 23)) & (vu)in_range);
}

/* exp2_cubic, for x that is not NaN. */
INLINE vf vexp2_cubic(vf x)
{
    const float c[] = EXP2_POLYNOMIAL;
    x = vmax(x, vsplat(-127.0f));
    vf rounded = x + ROUNDER_F32, f = x - (rounded - ROUNDER_F32);
    vf p = vfma(vfma(vfma(vsplat(c[0]), f, vsplat(c[1])), f, vsplat(c[2])), f, vsplat(c[3]));
    return (vf)((vu)p + ((vu)rounded << 23));
}

/* A NaN gate gives NaN whichever operand the minimum picks. */
INLINE vf vsilu_gate(vf gate, vf up)
{
    return gate / (1.0f + vexp(vmin(-gate, vsplat(EXP_RANGE)))) * up;
}

INLINE vf vsigmoid_gate(vf gate, vf x)
{
    vf minus = -gate; /* a NaN must reach vexp */
    return x / (1.0f + vexp(vselect(minus > EXP_RANGE, vsplat(EXP_RANGE), minus)));
}

INLINE vf vgelu(vf x)
{
    const float c[] = GELU_POLYNOMIAL;
    vf t = 1.0f / vfma((vf)((vu)x & 0x7fffffff), vsplat(GELU_SLOPE), vsplat(1.0f));
    vf p = vsplat(c[0]);
    UNROLL
    for (int i = 1; i < 5; i++)
        p = vfma(p, t, vsplat(c[i]));
    vf tail = p * t * vexp(x * x * -0.5f);
    return x * vselect(x < 0.0f, tail, 1.0f - tail);
}

INLINE vf vtanh(vf x)
{
    vi is_number = x == x; // NOLINT(misc-redundant-expression)
    return vselect(is_number, 1.0f - 2.0f / (1.0f + vexp(vmin(x + x, vsplat(EXP_RANGE)))), x);
}

/* saturate_to. The lanes that were NaN are added to the mask. */
INLINE vf vsaturate(vf x, float limit, vi *any_nan)
{
    vi is_nan = x != x; // NOLINT(misc-redundant-expression)
    *any_nan |= is_nan;
    return vmin(vmax((vf)((vi)x & ~is_nan), vsplat(-limit)), vsplat(limit));
}

/* bf16_round, left in the high half, for the bits of anything but a NaN. */
INLINE vu vround_number_bf16(vu u)
{
    return (u + 0x7fff + (u >> 16 & 1)) & 0xffff0000;
}

INLINE vf vround_bf16(vf x)
{
    vf rounded = (vf)vround_number_bf16((vu)x);
    vi is_number = x == x; // NOLINT(misc-redundant-expression)
    return vselect(is_number, rounded, vsplat(f32_from_bits(0x7fff0000)));
}

/* The halving tree over `count` vectors, a power of two, which it overwrites. */
INLINE float vtree_of(vf *vectors, int count)
{
    UNROLL
    for (int w = count / 2; w >= 1; w /= 2) {
        UNROLL
        for (int j = 0; j < w; j++)
            vectors[j] += vectors[j + w];
    }
    return vtree(vectors[0]);
}

/* The sum of x - centre, or of its squares, in the norm's lanes. `squared` is a constant. */
INLINE float lane_sum(bool squared, const float *x, int32_t width, float centre)
{
    vf lanes[SUM_LANES / LANES] = {0};
    for (int32_t i = 0; i < width; i += SUM_LANES) {
        UNROLL
        for (int v = 0; v < SUM_LANES / LANES; v++) {
            int32_t at = MIN(i + v * LANES, width);
            vf value = vload_some(x + at, width - at, centre) - centre;
            lanes[v] = squared ? vfma(value, value, lanes[v]) : lanes[v] + value;
        }
    }
    return vtree_of(lanes, SUM_LANES / LANES);
}

INLINE float sum_of_squares(const float *x, int32_t width)
{
    return lane_sum(true, x, width, 0.0f);
}
