/* The functions of math/, lane by lane with the same bits. */
#pragma once

#include "base/mem.h"
#include "kernels_invariant/cpu/simd.h"
#include "kernels_invariant/math/gate.h"

/* A polynomial is one long chain, so up to this many take turns to keep the FMA units busy. */
enum { ABREAST = 4 };

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define EACH_ABREAST(v, n)                                                                         \
    UNROLL                                                                                         \
    for (int(v) = 0; (v) < (n); (v)++)

/* exp_f32 in place, for x <= 64 or NaN. `n` is a constant, at most ABREAST. */
INLINE void vexp_each(vf *x, int n)
{
    const float c[] = EXP_POLYNOMIAL;
    vf rounded[ABREAST], r[ABREAST], p[ABREAST];
    EACH_ABREAST (v, n) {
        rounded[v] = vfma(x[v], vsplat(EXP_LOG2E), vsplat(ROUNDER_F32));
        p[v] = vsplat(c[0]);
    }
    EACH_ABREAST (v, n) {
        vf whole = rounded[v] - ROUNDER_F32;
        r[v] = vfma(whole, vsplat(-EXP_LN2_LOW), vfma(whole, vsplat(-EXP_LN2_HIGH), x[v]));
    }
    UNROLL
    for (int i = 1; i < 7; i++)
        EACH_ABREAST (v, n)
            p[v] = vfma(p[v], r[v], vsplat(c[i]));
    EACH_ABREAST (v, n)
        x[v] = (vf)(((vu)p[v] + ((vu)rounded[v] << 23)) & (vu)(x[v] >= -EXP_RANGE));
}

INLINE vf vexp(vf x)
{
    vexp_each(&x, 1);
    return x;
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

/* vsigmoid_gate, or in fast mode something near it. */
typedef vf sigmoid_fn(vf gate, vf x);

/* gate_value. `sigmoid` is a constant. */
INLINE vf vgate_value(sigmoid_fn *sigmoid, gate_rule rule, vf gate, vf up)
{
    vf argument = gate;
    if (rule.function == GATE_GELU) {
        argument = gate * vfma(gate * gate, vsplat(GELU_CUBIC), vsplat(GELU_LINEAR));
    } else if (rule.function == GATE_CLAMPED) {
        vf limit = vsplat(rule.limit);
        gate = vselect(gate > limit, limit, gate);
        argument = gate * rule.slope;
        up = vselect(up > limit, limit, vselect(up < -limit, -limit, up)) + 1.0f;
    }
    return sigmoid(argument, gate) * up;
}

/* Of ABREAST vectors, in place. */
INLINE void vgelu_each(vf *x)
{
    const float c[] = GELU_POLYNOMIAL;
    vf t[ABREAST], p[ABREAST], bell[ABREAST];
    EACH_ABREAST (v, ABREAST) {
        t[v] = 1.0f / vfma((vf)((vu)x[v] & 0x7fffffff), vsplat(GELU_SLOPE), vsplat(1.0f));
        bell[v] = x[v] * x[v] * -0.5f;
        p[v] = vsplat(c[0]);
    }
    vexp_each(bell, ABREAST);
    UNROLL
    for (int i = 1; i < 5; i++)
        EACH_ABREAST (v, ABREAST)
            p[v] = vfma(p[v], t[v], vsplat(c[i]));
    EACH_ABREAST (v, ABREAST) {
        vf tail = p[v] * t[v] * bell[v];
        x[v] *= vselect(x[v] < 0.0f, tail, 1.0f - tail);
    }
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
    float last[SUM_LANES];
    for (int32_t i = 0; i < width; i += SUM_LANES, x += SUM_LANES) {
        if (width - i < SUM_LANES) {
            for (int32_t j = 0; j < SUM_LANES; j++)
                last[j] = j < width - i ? x[j] : centre;
            x = last;
        }
        UNROLL
        for (int v = 0; v < SUM_LANES / LANES; v++) {
            vf value = vload(x + v * LANES) - centre;
            lanes[v] = squared ? vfma(value, value, lanes[v]) : lanes[v] + value;
        }
    }
    return vtree_of(lanes, SUM_LANES / LANES);
}

INLINE float sum_of_squares(const float *x, int32_t width)
{
    return lane_sum(true, x, width, 0.0f);
}
