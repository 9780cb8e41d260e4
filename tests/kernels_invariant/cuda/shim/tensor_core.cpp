#include "tensor_core.h"

#include <immintrin.h>

#include "machine.h"

extern "C" {
#include "kernels_invariant/reference/tensor_step.h"
}

namespace
{

/* Within these no product underflows, and every scale is a normal number. */
constexpr int FACTOR_RANGE = 40, LEAST_TOP = -100, MOST_TOP = 100, NO_EXPONENT = -1000;

/* The hardware's own, so that a wrong row in the table of profiles would not agree with itself. */
profile simulated_core()
{
    profile core = {"", 16, 25, -133, DTYPE_BF16, 0, {}, 0, 0};
    if (shim.capability < 90)
        core = {"", 8, 24, -132, DTYPE_BF16, 0, {}, 0, 0};
    for (int rule = 0; shim.fault[0] && rule < CORNER_RULES; rule++)
        for (int i = 0; i < corner_rules[rule].count; i++)
            if (has_fault(corner_rules[rule].alternatives[i]))
                core.corners[rule] = i;
    return core;
}

ints exponents_of(floats x)
{
    return x == 0 ? ints{} + NO_EXPONENT : ((ints)x >> 23 & 0xff) - 127;
}

ints larger(ints a, ints b)
{
    return a > b ? a : b;
}

floats power_of_two(ints exponent)
{
    return (floats)((exponent + 127) << 23);
}

bool any(ints mask)
{
    return _mm256_movemask_ps((__m256)mask) != 0;
}

/* a + b, which may need 33 bits, rounded toward zero. */
__m128 truncated_sum(__m128i a, __m128i b)
{
    __m256d kept_bits = (__m256d)_mm256_set1_epi64x(-(1LL << 29));
    return _mm256_cvtpd_ps(_mm256_and_pd(_mm256_cvtepi32_pd(a) + _mm256_cvtepi32_pd(b), kept_bits));
}

/* Marks as `slow` the sums that come near the last carry. */
floats step(const profile &core, const factors &a, int row, const factors &b, int first, floats c,
            ints &slow)
{
    ints top = larger(exponents_of(c), ints{} + LEAST_TOP);
    for (int k = first; k < first + core.block; k++)
        top = larger(top, a.exponents[k][row] + b.exponents[k]);
    floats scale = power_of_two(core.kept_bits - top);
    __m256i even = _mm256_cvttps_epi32(c * scale), odd = {};
    for (int k = first; k < first + core.block; k += 2) {
        even = _mm256_add_epi32(even, _mm256_cvttps_epi32(a.values[k][row] * b.values[k] * scale));
        odd = _mm256_add_epi32(odd,
                               _mm256_cvttps_epi32(a.values[k + 1][row] * b.values[k + 1] * scale));
    }
    __m128 low = truncated_sum(_mm256_castsi256_si128(even), _mm256_castsi256_si128(odd));
    __m128 high =
        truncated_sum(_mm256_extracti128_si256(even, 1), _mm256_extracti128_si256(odd, 1));
    floats total = _mm256_set_m128(high, low);
    slow |= total * total >=
            (float)(9 * core.block * core.block) * power_of_two(ints{} + 2 * core.kept_bits);
    return total * power_of_two(top - core.kept_bits);
}

floats multiply_row(const profile &core, const factors &a, int row, const factors &b, floats c)
{
    ints nan = b.has_nan | a.has_nan[row] | (c != c), exponent = exponents_of(c);
    ints slow = ~nan & (b.extreme | a.extreme[row] | (exponent > MOST_TOP) |
                        ((exponent < LEAST_TOP) & (c != 0)));
    floats d = (nan | slow) ? floats{} : c;
    for (int first = 0; first < 16 && any(~(nan | slow)); first += core.block)
        d = step(core, a, row, b, first, d, slow);
    for (int j = 0; j < 8 && any(slow); j++)
        if (slow[j])
            d[j] = tensor_chain(&core, a.bits[row], b.bits[j], 16, c[j]);
    return nan ? (floats)(ints{} + 0x7fffffff) : d;
}

} // namespace

void factors::decode()
{
    extreme = has_nan = ints{};
    for (int k = 0; k < 16; k++) {
        ints column = {bits[0][k], bits[1][k], bits[2][k], bits[3][k],
                       bits[4][k], bits[5][k], bits[6][k], bits[7][k]};
        floats x = (floats)_mm256_slli_epi32((__m256i)column, 16);
        ints exponent = exponents_of(x);
        ints outside = (x != 0) & ((exponent < -FACTOR_RANGE) | (exponent > FACTOR_RANGE));
        has_nan |= x != x;
        extreme |= outside;
        values[k] = outside ? floats{} : x;
        exponents[k] = outside ? ints{} + NO_EXPONENT : exponent;
    }
}

void multiply_8x8(const factors &a, const factors &b, floats d[8])
{
    profile core = simulated_core();
    for (int row = 0; row < 8; row++)
        d[row] = multiply_row(core, a, row, b, d[row]);
}
