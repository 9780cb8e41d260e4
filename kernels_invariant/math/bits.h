/* Bit patterns and narrow floats. Shared by C and CUDA. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/dtype.h"

#ifdef __CUDACC__
#define MATH_FN static __host__ __device__ __forceinline__
#else
#define MATH_FN static inline
#endif

MATH_FN uint32_t f32_bits(float f)
{
    uint32_t u;
    memcpy(&u, &f, sizeof u);
    return u;
}

MATH_FN float f32_from_bits(uint32_t u)
{
    float f;
    memcpy(&f, &u, sizeof f);
    return f;
}

MATH_FN uint64_t f64_bits(double f)
{
    uint64_t u;
    memcpy(&u, &f, sizeof u);
    return u;
}

MATH_FN double f64_from_bits(uint64_t u)
{
    double f;
    memcpy(&f, &u, sizeof f);
    return f;
}

MATH_FN float bf16_value(uint16_t h)
{
    return f32_from_bits((uint32_t)h << 16);
}

/* To nearest even. A NaN gives 0x7fff. */
MATH_FN uint16_t bf16_round(float f)
{
    uint32_t u = f32_bits(f);
    return (uint16_t)(f != f ? 0x7fff : (u + 0x7fff + (u >> 16 & 1)) >> 16);
}

MATH_FN float f16_value(uint16_t h)
{
    uint32_t sign = (uint32_t)(h & 0x8000) << 16, rest = h & 0x7fffu;
    if (rest < 0x400)
        return f32_from_bits(sign | f32_bits((float)rest * 0x1p-24f));
    return f32_from_bits(sign | ((rest << 13) + ((rest >= 0x7c00 ? 224u : 112u) << 23)));
}

/* To nearest even, for |f| <= 65504. */
MATH_FN uint16_t f16_round(float f)
{
    uint32_t sign = f32_bits(f) >> 16 & 0x8000, u = f32_bits(f) & 0x7fffffff;
    if (u < 0x38800000) /* adding 1/2 rounds to a multiple of 2^-24 */
        return (uint16_t)(sign | (f32_bits(f32_from_bits(u) + 0.5f) - 0x3f000000));
    return (uint16_t)(sign | (u - (112u << 23) + 0xfff + (u >> 13 & 1)) >> 13);
}

MATH_FN float dtype_load(dtype type, const void *values, size_t index)
{
    if (type == DTYPE_F32)
        return ((const float *)values)[index];
    uint16_t h = ((const uint16_t *)values)[index];
    return type == DTYPE_BF16 ? bf16_value(h) : f16_value(h);
}

/* The value must be within the type's range. */
MATH_FN void dtype_store(dtype type, void *values, size_t index, float value)
{
    if (type == DTYPE_F32)
        ((float *)values)[index] = value;
    else
        ((uint16_t *)values)[index] = type == DTYPE_BF16 ? bf16_round(value) : f16_round(value);
}
