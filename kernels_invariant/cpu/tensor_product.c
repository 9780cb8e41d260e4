/* Products as chains of tensor-core steps, with a column in each lane.
 *
 * A block's largest exponent comes from 16-bit adds and maxima. A product of two bf16 values is
 * exact in binary32, and so is scaling it by a power of two, so truncating that to an integer
 * gives the step's term. Blocks near the ends of binary32's range go to the scalar definition. */
#include "base/mem.h"
#include "kernels_invariant/cpu/panel.h"
#include "kernels_invariant/cpu/simd_math.h"
#include "kernels_invariant/reference/tensor_step.h"

enum {
    SLICE = 64, /* of k: widened at a time, and a multiple of every block */
    /* Stand-ins for exponents. A sum with the first loses every maximum, and one with the second
     * is out of range even beside the first. */
    ZERO_EXPONENT = -4000,
    SPECIAL_EXPONENT = 12000,
    LEAST_TOP = -96,
    GREATEST_TOP = 120,
    GREATEST_SUM = 0x70000000, /* leaves room in 32 bits for c's term */
};

/* A slice of the panel, padded with zeros, which change no step. */
typedef struct {
    vf values[SLICE][PANEL_WORDS][2];
    vs exponents[SLICE][PANEL_WORDS]; /* two columns to a word, as in the panel */
} wide_panel;

typedef struct {
    float values[SLICE];
    float exponents[SLICE]; /* not numbers: each holds one exponent in both of its halves */
} wide_row;

/* The exponents of the two bf16 values in each word. */
INLINE vs exponents_of(vu words)
{
    vs magnitude = (vs)words & 0x7fff, field = magnitude >> 7;
    return (field - 127) - (field == 0) + ((magnitude == 0) & ZERO_EXPONENT) +
           ((field == 0xff) & SPECIAL_EXPONENT);
}

static void widen_panel(const product *p, int32_t first, int32_t n, int32_t padded, wide_panel *to)
{
    for (int32_t k = 0; k < padded; k++) {
        size_t offset = (size_t)(first + k) * PANEL * sizeof(uint16_t);
        __builtin_prefetch((const void *)((uintptr_t)p->next + offset), 0, 2);
        UNROLL
        for (int w = 0; w < PANEL_WORDS; w++) {
            vu words =
                k < n ? (vu)vload((const char *)p->panel + offset + w * sizeof(vu)) : (vu){0};
            to->values[k][w][0] = (vf)(words << 16);
            to->values[k][w][1] = (vf)(words & 0xffff0000);
            to->exponents[k][w] = exponents_of(words);
        }
    }
}

static void widen_row(const float *a, int32_t n, int32_t padded, wide_row *to)
{
    for (int32_t k = 0; k < padded; k += LANES) {
        vf x = vround_bf16(k < n ? vload_some(a + k, n - k, 0.0f) : vsplat(0.0f));
        vstore(to->values + k, x);
        vstore(to->exponents + k, (vf)exponents_of((vu)x | (vu)x >> 16));
    }
}

static void scalar_steps(const profile *rules, const wide_row *a, const wide_panel *b, int32_t k,
                         int word, int half, float *c)
{
    for (int lane = 0; lane < LANES; lane++) {
        uint16_t x[SLICE], y[SLICE];
        for (int i = 0; i < rules->block; i++) {
            x[i] = (uint16_t)(f32_bits(a->values[k + i]) >> 16);
            y[i] = (uint16_t)(f32_bits(b->values[k + i][word][half][lane]) >> 16);
        }
        c[lane] = tensor_step(rules, x, y, rules->block, c[lane]);
    }
}

INLINE vf power_of_two(vi exponent)
{
    return (vf)((vu)(exponent + 127) << 23);
}

/* Rounds toward zero. Clearing the bit after the leading 24 makes the conversion round down. */
INLINE vf truncated_float(vi whole)
{
    vu magnitude = vabs_int(whole);
    vf rounded = __builtin_convertvector((vi)(magnitude & ~(magnitude >> 24)), vf);
    return (vf)((vu)rounded | ((vu)whole & 0x80000000));
}

/* One step for the 2 x LANES columns of `word`. `block` is a constant. */
INLINE void step(const profile *rules, int block, const wide_row *a, const wide_panel *b, int32_t k,
                 int word, float *c)
{
    vs tops = b->exponents[k][word] + (vs)vsplat(a->exponents[k]);
    UNROLL
    for (int i = 1; i < block; i++)
        tops = vmax_short(tops, b->exponents[k + i][word] + (vs)vsplat(a->exponents[k + i]));

    vf before[2], scale[2];
    vi top[2], extreme[2], sum[2] = {{0}, {0}};
    UNROLL
    for (int half = 0; half < 2; half++) {
        before[half] = vload(c + half * HALF_PANEL);
        vi own = (vi)((vu)before[half] << 1 >> 24) - 127 + ((before[half] == 0) & ZERO_EXPONENT);
        vi largest = vmax_int((vi)((vu)tops << (half ? 0 : 16)) >> 16, own);
        top[half] = vmax_int(largest, (vi){0} + LEAST_TOP);
        extreme[half] =
            (largest > GREATEST_TOP) | ((top[half] > largest) & (largest > ZERO_EXPONENT / 2));
        scale[half] = power_of_two(rules->kept_bits - top[half]);
    }
    UNROLL
    for (int i = 0; i < block; i++) {
        vf x = vsplat(a->values[k + i]);
        UNROLL
        for (int half = 0; half < 2; half++)
            sum[half] =
                (vi)((vu)sum[half] + (vu)vtruncate(x * b->values[k + i][word][half] * scale[half]));
    }
    UNROLL
    for (int half = 0; half < 2; half++) {
        vi total = (vi)((vu)sum[half] + (vu)vtruncate(before[half] * scale[half]));
        if (__builtin_expect(vany(extreme[half] | ((vi)vabs_int(sum[half]) > GREATEST_SUM)), 0))
            scalar_steps(rules, a, b, k, word, half, c + half * HALF_PANEL);
        else
            vstore(c + half * HALF_PANEL,
                   truncated_float(total) * power_of_two(top[half] - rules->kept_bits));
    }
}

INLINE void steps(const profile *rules, int block, const wide_row *a, const wide_panel *b,
                  int32_t padded, float *c)
{
    for (int32_t k = 0; k < padded; k += block)
        for (int word = 0; word < PANEL_WORDS; word++)
            step(rules, block, a, b, k, word, c + word * LANES);
}

void tensor_product(const profile *rules, const product *p)
{
    wide_panel b;
    wide_row a;
    for (int32_t row = 0; p->mode == PRODUCT_SET && row < p->rows; row++)
        memset(p->c + row * p->c_stride, 0, PANEL * sizeof(float));
    for (int32_t first = 0; first < p->k; first += SLICE) {
        int32_t n = MIN(p->k - first, SLICE), padded = ROUND_UP(n, rules->block);
        widen_panel(p, first, n, padded, &b);
        for (int32_t row = 0; row < p->rows; row++) {
            widen_row(p->a + row * p->a_stride + first, n, padded, &a);
            if (rules->block == 16)
                steps(rules, 16, &a, &b, padded, p->c + row * p->c_stride);
            else
                steps(rules, 8, &a, &b, padded, p->c + row * p->c_stride);
        }
    }
}
