/* Vectors of the instruction set being compiled. Operators come from the compiler's vector
 * extension; each instruction that it cannot spell is wrapped here, once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/device/cpu.h"

/* A tile of products keeps rows x 2 x words accumulators in registers: up to WIDE_ROWS rows take
 * a panel's whole width at once, and up to TILE_ROWS take TILE_WORDS vectors of it. A wide tile
 * prefetches weights WIDE_AHEAD inputs before it needs them. */
#if defined(SIMD_AVX512) || defined(SIMD_AVX512_ON_AVX2)
#include <immintrin.h>
#define SIMD_SET avx512
#define LANES 16
enum { WIDE_ROWS = 12, TILE_ROWS = 12, TILE_WORDS = 1, WIDE_AHEAD = 64 };
#elif defined(SIMD_AVX2)
#include <immintrin.h>
#define SIMD_SET avx2
#define LANES 8
enum { WIDE_ROWS = 2, TILE_ROWS = 6, TILE_WORDS = 1, WIDE_AHEAD = 32 };
#elif defined(SIMD_NEON)
#include <arm_neon.h>
#define SIMD_SET neon
#define LANES 4
enum { WIDE_ROWS = 2, TILE_ROWS = 5, TILE_WORDS = 2, WIDE_AHEAD = 32 };
#endif

#define SIMD_JOIN_(a, b) a##_##b
#define SIMD_JOIN(a, b) SIMD_JOIN_(a, b)
/* The sets share one program, so each external name carries its set's. */
#define SIMD_NAME(name) SIMD_JOIN(SIMD_SET, name)

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")
#define FENCE __asm__("" ::: "memory") /* the compiler moves no load or store across it */

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES))); /* also the result of a comparison */
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef int16_t vs __attribute__((vector_size(4 * LANES)));
typedef uint16_t vus __attribute__((vector_size(4 * LANES)));
typedef uint8_t vb __attribute__((vector_size(4 * LANES)));
typedef double vd __attribute__((vector_size(4 * LANES)));

/* The maxima and minima are unspecified for NaN, and in the sign of zero. `vtruncate` is
 * unspecified outside the range of int32. `vtree` adds lane j + w to lane j, for w = LANES / 2
 * down to 1. `vload_bytes` widens LANES unsigned values to 32 bits,
 * `vload_byte_pairs` twice as many to 16, and `vhalf_f16` the first or second half of a vector.
 * `vlook_up` replaces each byte, which is below 16, by that entry of a table. `vpick_bytes`
 * does so from the same 16 bytes of x, and makes 0x80 a zero. `vsigns` has a bit for each lane's
 * sign. Of every four lanes, `vjoin` makes doubles of the first or the second two, from their low
 * and high words; `vlow_words` undoes it. */
#if defined(SIMD_AVX2) || defined(SIMD_AVX512) || defined(SIMD_AVX512_ON_AVX2)
INLINE float tree_of_8(__m256 x)
{
    __m128 y = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    y += _mm_movehl_ps(y, y);
    return y[0] + y[1];
}

INLINE float largest_of_8(__m256 x)
{
    __m128 y = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    y = _mm_max_ps(y, _mm_movehl_ps(y, y));
    return y[0] > y[1] ? y[0] : y[1];
}
#endif

#if defined(SIMD_AVX2)
#define SIMD_NEEDS CPU_AVX2
#define vsplat(x) ((vf)_mm256_set1_ps(x))
#define vfma(a, b, c) ((vf)_mm256_fmadd_ps(a, b, c))
#define vmax(a, b) ((vf)_mm256_max_ps(a, b))
#define vmin(a, b) ((vf)_mm256_min_ps(a, b))
#define vtree tree_of_8
#define vlargest largest_of_8
#define vtruncate(x) ((vi)_mm256_cvttps_epi32(x))
#define vmax_int(a, b) ((vi)_mm256_max_epi32((__m256i)(a), (__m256i)(b)))
#define vabs_int(x) ((vu)_mm256_abs_epi32((__m256i)(x)))
#define vmax_short(a, b) ((vs)_mm256_max_epi16((__m256i)(a), (__m256i)(b)))
#define vany(mask) (_mm256_movemask_ps((__m256)(mask)) != 0)
#define vload_f16(from) ((vf)_mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from))))
#define vstore_f16(to, x) _mm_storeu_si128((__m128i *)(to), _mm256_cvtps_ph(x, 0))
#define vlook_up(table, x)                                                                         \
    ((vu)_mm256_shuffle_epi8(                                                                      \
        _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(table))), (__m256i)(x)))
#define vload_bytes(from) ((vu)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(from))))
#define vload_byte_pairs(from) ((vus)_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)(from))))
#define vhalf_f16(x, second)                                                                       \
    ((vf)_mm256_cvtph_ps((second) ? _mm256_extracti128_si256((__m256i)(x), 1)                      \
                                  : _mm256_castsi256_si128((__m256i)(x))))
#define vsigns(x) ((uint32_t)_mm256_movemask_ps((__m256)(x)))
#define vmax_bytes(a, b) ((vb)_mm256_max_epu8((__m256i)(a), (__m256i)(b)))
#define vmin_bytes(a, b) ((vb)_mm256_min_epu8((__m256i)(a), (__m256i)(b)))
#define vpick_bytes(x, places) ((vu)_mm256_shuffle_epi8((__m256i)(x), (__m256i)(places)))
#define vsplat_double(x) ((vd)_mm256_set1_pd(x))
#define vfma_double(a, b, c) ((vd)_mm256_fmadd_pd(a, b, c))
#define vjoin(low, high, second)                                                                   \
    ((vd)((second) ? _mm256_unpackhi_epi32((__m256i)(low), (__m256i)(high))                        \
                   : _mm256_unpacklo_epi32((__m256i)(low), (__m256i)(high))))
#define vlow_words(first, second) ((vi)_mm256_shuffle_ps((__m256)(first), (__m256)(second), 0x88))
#elif defined(SIMD_AVX512)
#define SIMD_NEEDS (CPU_AVX2 | CPU_AVX512)
#define vsplat(x) ((vf)_mm512_set1_ps(x))
#define vfma(a, b, c) ((vf)_mm512_fmadd_ps(a, b, c))
#define vmax(a, b) ((vf)_mm512_max_ps(a, b))
#define vmin(a, b) ((vf)_mm512_min_ps(a, b))
#define vtree(x) tree_of_8(_mm512_castps512_ps256(x) + _mm512_extractf32x8_ps(x, 1))
#define vlargest _mm512_reduce_max_ps
#define vtruncate(x) ((vi)_mm512_cvttps_epi32(x))
#define vmax_int(a, b) ((vi)_mm512_max_epi32((__m512i)(a), (__m512i)(b)))
#define vabs_int(x) ((vu)_mm512_abs_epi32((__m512i)(x)))
#define vmax_short(a, b) ((vs)_mm512_max_epi16((__m512i)(a), (__m512i)(b)))
#define vany(mask) (_mm512_movepi32_mask((__m512i)(mask)) != 0)
#define vload_f16(from) ((vf)_mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)(from))))
#define vstore_f16(to, x) _mm256_storeu_si256((__m256i *)(to), _mm512_cvtps_ph(x, 0))
#define vlook_up(table, x)                                                                         \
    ((vu)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)(table))),    \
                             (__m512i)(x)))
#define vload_bytes(from) ((vu)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(from))))
#define vload_byte_pairs(from)                                                                     \
    ((vus)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *)(from))))
#define vhalf_f16(x, second)                                                                       \
    ((vf)_mm512_cvtph_ps((second) ? _mm512_extracti64x4_epi64((__m512i)(x), 1)                     \
                                  : _mm512_castsi512_si256((__m512i)(x))))
#define vsigns(x) ((uint32_t)_mm512_movepi32_mask((__m512i)(x)))
#define vmax_bytes(a, b) ((vb)_mm512_max_epu8((__m512i)(a), (__m512i)(b)))
#define vmin_bytes(a, b) ((vb)_mm512_min_epu8((__m512i)(a), (__m512i)(b)))
#define vpick_bytes(x, places) ((vu)_mm512_shuffle_epi8((__m512i)(x), (__m512i)(places)))
#define vsplat_double(x) ((vd)_mm512_set1_pd(x))
#define vfma_double(a, b, c) ((vd)_mm512_fmadd_pd(a, b, c))
#define vjoin(low, high, second)                                                                   \
    ((vd)((second) ? _mm512_unpackhi_epi32((__m512i)(low), (__m512i)(high))                        \
                   : _mm512_unpacklo_epi32((__m512i)(low), (__m512i)(high))))
#define vlow_words(first, second) ((vi)_mm512_shuffle_ps((__m512)(first), (__m512)(second), 0x88))
#elif defined(SIMD_NEON)
#define SIMD_NEEDS CPU_NEON
#define vsplat(x) ((vf)vdupq_n_f32(x))
#define vfma(a, b, c) ((vf)vfmaq_f32(c, a, b))
#define vmax(a, b) ((vf)vmaxq_f32(a, b))
#define vmin(a, b) ((vf)vminq_f32(a, b))
#define vtree(x) vaddv_f32(vadd_f32(vget_low_f32(x), vget_high_f32(x)))
#define vlargest vmaxvq_f32
#define vtruncate(x) ((vi)vcvtq_s32_f32(x))
#define vmax_int(a, b) ((vi)vmaxq_s32(a, b))
#define vabs_int(x) ((vu)vabsq_s32(x))
#define vmax_short(a, b) ((vs)vmaxq_s16(a, b))
#define vany(mask) (vmaxvq_u32((uint32x4_t)(mask)) != 0)
#define vload_f16(from) ((vf)vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))))
#define vstore_f16(to, x) vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)))
#define vlook_up(table, x) ((vu)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)(x)))
#define vload_byte_pairs(from) ((vus)vmovl_u8(vld1_u8((const uint8_t *)(from))))
#define vhalf_f16(x, second)                                                                       \
    ((vf)vcvt_f32_f16(vreinterpret_f16_s16((second) ? vget_high_s16(x) : vget_low_s16(x))))
#define vsigns(x) vaddvq_u32((vu)(x) >> 31 << (vu){0, 1, 2, 3})
#define vmax_bytes(a, b) ((vb)vmaxq_u8(a, b))
#define vmin_bytes(a, b) ((vb)vminq_u8(a, b))
#define vpick_bytes(x, places) ((vu)vqtbl1q_u8(x, (uint8x16_t)(places)))
#define vsplat_double(x) ((vd)vdupq_n_f64(x))
#define vfma_double(a, b, c) ((vd)vfmaq_f64(c, a, b))
#define vjoin(low, high, second) ((vd)((second) ? vzip2q_u32(low, high) : vzip1q_u32(low, high)))
#define vlow_words(first, second) ((vi)vuzp1q_u32((vu)(first), (vu)(second)))
INLINE vu vload_bytes(const void *from)
{
    uint32_t four;
    memcpy(&four, from, sizeof four);
    return (vu)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four))));
}
#else
#include SIMD_AVX512_ON_AVX2 /* the tests' stand-in, for machines without the instructions */
#endif

/* vfma, with the result in c's register. Free to choose among x86's forms, gcc moves the sums of an
 * unrolled tile from register to register, and runs out. */
INLINE vf vaccumulate(vf a, vf b, vf c)
{
#if defined(SIMD_AVX2) || defined(SIMD_AVX512)
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
#else
    return vfma(a, b, c);
#endif
}

INLINE vd vaccumulate_double(vd a, vd b, vd c)
{
#if defined(SIMD_AVX2) || defined(SIMD_AVX512)
    __asm__("vfmadd231pd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
#else
    return vfma_double(a, b, c);
#endif
}

/* x & *mask. With AVX2 the mask stays in memory, since a tile needs every
 * register. */
INLINE vu vand_with(vu x, const vu *mask)
{
#if defined(SIMD_AVX2)
    vu result;
    __asm__("vpand %2, %1, %0" : "=x"(result) : "x"(x), "m"(*mask));
    return result;
#else
    return x & *mask;
#endif
}

/* x *factor + addend, where likewise the factor stays in memory. */
INLINE vf vfma_with(vf x, const vf *factor, vf addend)
{
#if defined(SIMD_AVX2)
    __asm__("vfmadd132ps %1, %2, %0" : "+x"(x) : "m"(*factor), "x"(addend));
    return x;
#else
    return vfma(x, *factor, addend);
#endif
}

/* The same value, which the compiler cannot rewrite into the operations that use it. */
INLINE vu vopaque(vu x)
{
#if defined(SIMD_AVX2)
    __asm__("" : "+x"(x));
#endif
    return x;
}

INLINE vb vsplat_byte(uint8_t x)
{
    return (vb){0} + x;
}

#define FOUR_OF(x) x, x, x, x
#if LANES == 4
#define EVERY_LANE(x) {FOUR_OF(x)}
#elif LANES == 8
#define EVERY_LANE(x) {FOUR_OF(x), FOUR_OF(x)}
#else
#define EVERY_LANE(x) {FOUR_OF(x), FOUR_OF(x), FOUR_OF(x), FOUR_OF(x)}
#endif

INLINE vf vhigh_halves(vu words)
{
    static const vu mask = EVERY_LANE(0xffff0000);
    return (vf)vand_with(words, &mask);
}

/* Eight 16-bit values, at any width. The zips interleave the first or the last four of two. */
typedef uint16_t eight __attribute__((vector_size(16), may_alias));
#if defined(SIMD_NEON)
#define zip_low(a, b) ((eight)vzip1q_u16(a, b))
#define zip_high(a, b) ((eight)vzip2q_u16(a, b))
#else
#define zip_low(a, b) ((eight)_mm_unpacklo_epi16((__m128i)(a), (__m128i)(b)))
#define zip_high(a, b) ((eight)_mm_unpackhi_epi16((__m128i)(a), (__m128i)(b)))
#endif

INLINE vf vload(const void *from)
{
    vf x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void vstore(void *to, vf x)
{
    memcpy(to, &x, sizeof x);
}

/* The first n values, or all LANES if n is larger; the other lanes are `fill`. */
INLINE vf vload_some(const float *from, int32_t n, float fill)
{
    if (n >= LANES)
        return vload(from);
    vf x = vsplat(fill);
    for (int32_t i = 0; i < n; i++)
        x[i] = from[i];
    return x;
}

INLINE void vstore_some(float *to, int32_t n, vf x)
{
    if (n >= LANES)
        vstore(to, x);
    else
        for (int32_t i = 0; i < n; i++)
            to[i] = x[i];
}

INLINE vf vselect(vi mask, vf yes, vf no)
{
    return (vf)((mask & (vi)yes) | (~mask & (vi)no));
}

/* 0, 1, 2, ... */
INLINE vi vlanes(void)
{
    static const int32_t indices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vi)vload(indices);
}
