/* The instructions that kernels_invariant/cpu/simd.h wraps, at 16 lanes, as pairs of AVX2 ones. It
 * lets any x86 machine check the AVX-512 kernels' logic, though not their own intrinsics. */
#pragma once

typedef union {
    vf whole;
    __m256 floats[2];
    __m256i ints[2];
    __m256d doubles[2];
} halves;

#define SIMD_NEEDS CPU_AVX2
#define HALF(x, view, i) ((halves){(vf)(x)}.view[i])
#define BOTH(view, low, high) ((halves){.view = {low, high}}.whole)
#define PAIRED(name, type, view, instruction)                                                      \
    INLINE type name(type a, type b)                                                               \
    {                                                                                              \
        return (type)BOTH(view, instruction(HALF(a, view, 0), HALF(b, view, 0)),                   \
                          instruction(HALF(a, view, 1), HALF(b, view, 1)));                        \
    }

PAIRED(vmax, vf, floats, _mm256_max_ps)
PAIRED(vmin, vf, floats, _mm256_min_ps)
PAIRED(vmax_int, vi, ints, _mm256_max_epi32)
PAIRED(vmax_short, vs, ints, _mm256_max_epi16)
PAIRED(vmax_bytes, vb, ints, _mm256_max_epu8)
PAIRED(vmin_bytes, vb, ints, _mm256_min_epu8)
PAIRED(shuffle_bytes, vu, ints, _mm256_shuffle_epi8)
PAIRED(zip_first, vu, ints, _mm256_unpacklo_epi32)
PAIRED(zip_second, vu, ints, _mm256_unpackhi_epi32)
#define EVEN_LANES(a, b) _mm256_shuffle_ps(a, b, 0x88)
PAIRED(even_lanes, vi, floats, EVEN_LANES)

#define vpick_bytes(x, places) shuffle_bytes((vu)(x), places)
#define vjoin(low, high, second) ((vd)((second) ? zip_second(low, high) : zip_first(low, high)))
#define vlow_words(first, second) even_lanes((vi)(first), (vi)(second))

INLINE uint32_t vsigns(vu x)
{
    return (uint32_t)(_mm256_movemask_ps(HALF(x, floats, 0)) |
                      _mm256_movemask_ps(HALF(x, floats, 1)) << 8);
}

INLINE vd vsplat_double(double x)
{
    return (vd)BOTH(doubles, _mm256_set1_pd(x), _mm256_set1_pd(x));
}

INLINE vd vfma_double(vd a, vd b, vd c)
{
    return (vd)BOTH(doubles,
                    _mm256_fmadd_pd(HALF(a, doubles, 0), HALF(b, doubles, 0), HALF(c, doubles, 0)),
                    _mm256_fmadd_pd(HALF(a, doubles, 1), HALF(b, doubles, 1), HALF(c, doubles, 1)));
}

INLINE vf vsplat(float x)
{
    return BOTH(floats, _mm256_set1_ps(x), _mm256_set1_ps(x));
}

INLINE vf vfma(vf a, vf b, vf c)
{
    return BOTH(floats, _mm256_fmadd_ps(HALF(a, floats, 0), HALF(b, floats, 0), HALF(c, floats, 0)),
                _mm256_fmadd_ps(HALF(a, floats, 1), HALF(b, floats, 1), HALF(c, floats, 1)));
}

INLINE float vtree(vf x)
{
    return tree_of_8(HALF(x, floats, 0) + HALF(x, floats, 1));
}

INLINE float vlargest(vf x)
{
    return largest_of_8(_mm256_max_ps(HALF(x, floats, 0), HALF(x, floats, 1)));
}

INLINE vi vtruncate(vf x)
{
    return (vi)BOTH(ints, _mm256_cvttps_epi32(HALF(x, floats, 0)),
                    _mm256_cvttps_epi32(HALF(x, floats, 1)));
}

INLINE vu vabs_int(vi x)
{
    return (vu)BOTH(ints, _mm256_abs_epi32(HALF(x, ints, 0)), _mm256_abs_epi32(HALF(x, ints, 1)));
}

INLINE bool vany(vi mask)
{
    return _mm256_movemask_ps(_mm256_or_ps(HALF(mask, floats, 0), HALF(mask, floats, 1))) != 0;
}

INLINE vf vload_f16(const uint16_t *from)
{
    const __m128i *narrow = (const __m128i *)from;
    return BOTH(floats, _mm256_cvtph_ps(_mm_loadu_si128(narrow)),
                _mm256_cvtph_ps(_mm_loadu_si128(narrow + 1)));
}

INLINE void vstore_f16(uint16_t *to, vf x)
{
    _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(HALF(x, floats, 0), 0));
    _mm_storeu_si128((__m128i *)to + 1, _mm256_cvtps_ph(HALF(x, floats, 1), 0));
}

INLINE vu vload_bytes(const char *from)
{
    return (vu)BOTH(ints, _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from)),
                    _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(from + 8))));
}

INLINE vus vload_byte_pairs(const char *from)
{
    const __m128i *narrow = (const __m128i *)from;
    return (vus)BOTH(ints, _mm256_cvtepu8_epi16(_mm_loadu_si128(narrow)),
                     _mm256_cvtepu8_epi16(_mm_loadu_si128(narrow + 1)));
}

INLINE vf vhalf_f16(vs x, int second)
{
    __m256i half = HALF(x, ints, second);
    return BOTH(floats, _mm256_cvtph_ps(_mm256_castsi256_si128(half)),
                _mm256_cvtph_ps(_mm256_extracti128_si256(half, 1)));
}

INLINE vu vlook_up(const uint8_t *table, vu x)
{
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
    return (vu)BOTH(ints, _mm256_shuffle_epi8(entries, HALF(x, ints, 0)),
                    _mm256_shuffle_epi8(entries, HALF(x, ints, 1)));
}
