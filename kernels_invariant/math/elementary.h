/* The project's own exp, log, sin and cos, made of correctly rounded operations alone. Shared by
 * C and CUDA. docs/spec/arithmetic.md gives their measured errors. */
#pragma once

#include "kernels_invariant/math/bits.h"

/* Adding this rounds a small value to a whole number, and leaves that number in the low bits. */
#define ROUNDER_F32 0x1.8p23f
#define ROUNDER_F64 0x1.8p52

/* Outside this range nothing that uses exp can tell the difference, and within it no product of a
 * weight and a value is subnormal. */
#define EXP_RANGE 64.0f
#define EXP_LOG2E 0x1.715476p0f
#define EXP_LN2_HIGH 0x1.62e430p-1f
#define EXP_LN2_LOW (-0x1.05c610p-29f)
/* Highest degree first. */
#define EXP_POLYNOMIAL                                                                             \
    {0x1.6a23fp-10f, 0x1.123a0cp-7f, 0x1.5558f2p-5f, 0x1.555492p-3f, 0x1.fffffcp-2f, 1.0f, 1.0f}
#define EXP2_POLYNOMIAL {0x1.c2a3p-5f, 0x1.f00dp-3f, 0x1.62f6p-1f, 1.0f}

#define F64_LOG2E 0x1.71547652b82fep0
#define F64_LN2_HIGH 0x1.62e42fefa39efp-1
#define F64_LN2_LOW 0x1.abc9e3b39803fp-56
#define F64_HALF_PI_HIGH 0x1.921fb54442d18p0
#define F64_HALF_PI_LOW 0x1.1a62633145c07p-54

/* e^x. Exactly 1 at 0; +0 below -64 and for a NaN; e^64 above 64. */
MATH_FN float exp_f32(float x)
{
    const float c[] = EXP_POLYNOMIAL;
    /* A mask, and not an early return, so that a GPU can interleave several. */
    uint32_t in_range = x >= -EXP_RANGE ? ~0u : 0;
    x = x < EXP_RANGE ? x : EXP_RANGE;
    float rounded = fmaf(x, EXP_LOG2E, ROUNDER_F32), n = rounded - ROUNDER_F32;
    float r = fmaf(n, -EXP_LN2_LOW, fmaf(n, -EXP_LN2_HIGH, x)), p = c[0];
    for (int i = 1; i < 7; i++)
        p = fmaf(p, r, c[i]);
    return f32_from_bits((f32_bits(p) + (f32_bits(rounded) << 23)) & in_range);
}

/* 2^x for x <= 0, as closely as a bf16 weight needs. Exactly 1 at 0, and +0 from -127 down. */
MATH_FN float exp2_cubic(float x)
{
    const float c[] = EXP2_POLYNOMIAL;
    x = x > -127.0f ? x : -127.0f;
    float rounded = x + ROUNDER_F32, f = x - (rounded - ROUNDER_F32);
    float p = fmaf(fmaf(fmaf(c[0], f, c[1]), f, c[2]), f, c[3]);
    return f32_from_bits(f32_bits(p) + (f32_bits(rounded) << 23));
}

/* e^x, for |x| <= 700. */
MATH_FN double exp_f64(double x)
{
    double rounded = fma(x, F64_LOG2E, ROUNDER_F64), n = rounded - ROUNDER_F64;
    double r = fma(n, -F64_LN2_LOW, fma(n, -F64_LN2_HIGH, x)), p = 1.0;
    for (int i = 13; i >= 1; i--)
        p = fma(r / i, p, 1.0);
    return f64_from_bits(f64_bits(p) + (f64_bits(rounded) << 52));
}

/* ln x, for a positive normal x. Exactly +0 at 1. */
MATH_FN double log_f64(double x)
{
    /* x = 2^e m, with m from sqrt(1/2) up to sqrt(2). */
    uint64_t field = (f64_bits(x) + (0x3ff0000000000000 - 0x3fe6a09e667f3bcd)) >> 52;
    double m = f64_from_bits(f64_bits(x) - ((field - 1023) << 52)), e = (double)field - 1023.0;
    double s = (m - 1.0) / (m + 1.0), square = s * s, p = 0.0;
    for (int i = 21; i >= 1; i -= 2)
        p = fma(p, square, 2.0 / i);
    return fma(e, F64_LN2_HIGH, fma(e, F64_LN2_LOW, s * p));
}

/* sin x and cos x, for |x| <= 2^30. */
MATH_FN void sincos_f64(double x, double *sine, double *cosine)
{
    double rounded = x / F64_HALF_PI_HIGH + ROUNDER_F64, n = rounded - ROUNDER_F64;
    double r = fma(n, -F64_HALF_PI_LOW, fma(n, -F64_HALF_PI_HIGH, x)), square = r * r;
    double s = 1.0, c = 1.0;
    for (int i = 16; i >= 2; i -= 2) {
        s = fma(-square / (i * (i + 1)), s, 1.0);
        c = fma(-square / (i * (i - 1)), c, 1.0);
    }
    s *= r;
    uint64_t quarter = f64_bits(rounded) & 3;
    *sine = quarter == 0 ? s : quarter == 1 ? c : quarter == 2 ? -s : -c;
    *cosine = quarter == 0 ? c : quarter == 1 ? -s : quarter == 2 ? -c : s;
}
