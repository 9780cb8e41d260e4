/* Products as chains of tensor-core steps, with a column in each lane and an integer for each term.
 *
 * A block's largest exponent comes from 16-bit adds and maxima. A product of two bf16 values is
 * exact in binary32, and so is scaling it by a power of two, so truncating that to an integer
 * gives the step's term. Blocks near the ends of binary32's range go to the scalar definition, and
 * so does every block that a profile's corner rules could bear on. */
#include "kernels_invariant/cpu/tensor_terms.h"

#include "base/mem.h"
#include "kernels_invariant/cpu/simd_math.h"
#include "kernels_invariant/reference/tensor_step.h"

enum {
    SLICE = 64,    /* of k: widened at a time, and a multiple of every block */
    ROW_GROUP = 4, /* rows that take turns, since each step waits on its row's last */
    /* Stand-ins for exponents. A sum with the first loses every maximum, and one with the second
     * is out of range even beside the first. */
    ZERO_EXPONENT = -4000,
    SPECIAL_EXPONENT = 12000,
    LEAST_TOP = -96,
    GREATEST_TOP = 120,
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

/* What a subnormal factor's exponent is above -127. */
static int16_t subnormal_rise(const profile *rules)
{
    return rules->corners[RULE_SUBNORMALS] == SUBNORMALS_STORED ? 1 : SPECIAL_EXPONENT;
}

/* The exponents of the two bf16 values in each word. */
INLINE vs exponents_of(vu words, int16_t rise)
{
    vs magnitude = (vs)words & 0x7fff, field = magnitude >> 7, zero = magnitude == 0;
    return (field - 127) + ((field == 0) & ~zero & rise) + (zero & ZERO_EXPONENT) +
           ((field == 0xff) & SPECIAL_EXPONENT);
}

__attribute__((noinline)) static void widen_panel(const product *p, int32_t first, int32_t n,
                                                  int32_t padded, int16_t rise, wide_panel *to)
{
    for (int32_t k = 0; k < padded; k++) {
        size_t offset = panel_row(p, DTYPE_BF16, (size_t)first + (size_t)k);
        __builtin_prefetch((const void *)((uintptr_t)p->next + offset), 0, 2);
        UNROLL
        for (int w = 0; w < PANEL_WORDS; w++) {
            vu words =
                k < n ? (vu)vload((const char *)p->panel + offset + w * sizeof(vu)) : (vu){0};
            to->values[k][w][0] = (vf)(words << 16);
            to->values[k][w][1] = (vf)(words & 0xffff0000);
            to->exponents[k][w] = exponents_of(words, rise);
        }
    }
}

/* Out of line, where its constants have registers to themselves. */
__attribute__((noinline)) static void widen_row(const float *a, int32_t n, int16_t rise,
                                                wide_row *to)
{
    if (n < SLICE) {
        memset(to->values, 0, sizeof to->values);
        a = memcpy(to->values, a, (size_t)n * sizeof *a);
    }
    for (int32_t k = 0; k < SLICE; k += LANES) {
        vf x = vround_bf16(vload(a + k));
        vstore(to->values + k, x);
        vstore(to->exponents + k, (vf)exponents_of((vu)x | (vu)x >> 16, rise));
    }
}

__attribute__((cold, noinline)) static void scalar_steps(const profile *rules, const wide_row *a,
                                                         const wide_panel *b, int32_t k, int word,
                                                         int half, float *c)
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

/* The columns that one step takes at once: as many as leave its sums and scales in registers. */
enum { STEP_WORDS = PANEL_WORDS < 2 ? PANEL_WORDS : 2, STEP_VECTORS = 2 * STEP_WORDS };

/* One step for the columns from `word`. Its loops over k stay loops: unrolled in full, their
 * integer sums get reordered, and the terms spill. */
INLINE void step(const profile *rules, const wide_row *a, const wide_panel *b, int32_t first,
                 int word, float *c)
{
    int32_t end = first + rules->block;
    vs tops[STEP_WORDS];
    UNROLL
    for (int w = 0; w < STEP_WORDS; w++)
        tops[w] = (vs){0} + 2 * ZERO_EXPONENT;
    for (int32_t k = first; k < end; k += 4) {
        UNROLL
        for (int i = 0; i < 4 * STEP_WORDS; i++) {
            int32_t at = k + i / STEP_WORDS, w = i % STEP_WORDS;
            tops[w] =
                vmax_short(tops[w], b->exponents[at][word + w] + (vs)vsplat(a->exponents[at]));
        }
    }

#define C_AT(v) (c + (word + (v) / 2) * LANES + (v) % 2 * HALF_PANEL)
    vf scale[STEP_VECTORS];
    vu sum[STEP_VECTORS] = {0};
    vi extreme = {0};
    UNROLL
    for (int v = 0; v < STEP_VECTORS; v++) {
        vf before = vload(C_AT(v));
        vi own = (vi)((vu)before << 1 >> 24) - 127 + ((before == 0) & ZERO_EXPONENT);
        vi largest = vmax_int((vi)((vu)tops[v / 2] << (v % 2 ? 0 : 16)) >> 16, own);
        vi top = vmax_int(largest, (vi){0} + LEAST_TOP);
        extreme |= (largest > GREATEST_TOP) | ((top > largest) & (largest > ZERO_EXPONENT / 2));
        scale[v] = power_of_two(rules->kept_bits - top);
    }
    for (int32_t k = first; k < end; k += 2) {
        UNROLL
        for (int i = 0; i < 2 * STEP_VECTORS; i++) {
            int32_t at = k + i / STEP_VECTORS, v = i % STEP_VECTORS;
            sum[v] += (vu)vtruncate(a->values[at] * b->values[at][word + v / 2][v % 2] * scale[v]);
        }
    }
    int32_t greatest_sum = (int32_t)(tensor_sum_bound(rules) / 8 * 7); /* leaves room for c */
    UNROLL
    for (int v = 0; v < STEP_VECTORS; v++)
        extreme |= (vi)vabs_int((vi)sum[v]) > greatest_sum;
    if (__builtin_expect(vany(extreme), 0)) {
        for (int v = 0; v < STEP_VECTORS; v++)
            scalar_steps(rules, a, b, first, word + v / 2, v % 2, C_AT(v));
        return;
    }
    UNROLL
    for (int v = 0; v < STEP_VECTORS; v++) {
        vi total = (vi)(sum[v] + (vu)vtruncate(vload(C_AT(v)) * scale[v]));
        vstore(C_AT(v), truncated_float(total) * (vf)((254u << 23) - (vu)scale[v]));
    }
#undef C_AT
}

void tensor_terms(const profile *rules, const product *p)
{
    const profile own = *rules; /* a copy that no store to c can change */
    wide_panel b;
    wide_row a[ROW_GROUP];
    for (int32_t first = 0; first < p->k; first += SLICE) {
        int32_t n = MIN(p->k - first, SLICE), padded = ROUND_UP(n, own.block);
        widen_panel(p, first, n, padded, subnormal_rise(&own), &b);
        for (int32_t row = 0; row < p->rows; row += ROW_GROUP) {
            int32_t rows = MIN(p->rows - row, ROW_GROUP);
            for (int32_t r = 0; r < rows; r++)
                widen_row(p->a + (row + r) * p->a_stride + first, n, subnormal_rise(&own), &a[r]);
            for (int32_t k = 0; k < padded; k += own.block)
                for (int32_t r = 0; r < rows; r++)
                    for (int word = 0; word < PANEL_WORDS; word += STEP_WORDS)
                        step(&own, &a[r], &b, k, word, p->c + (row + r) * p->c_stride);
        }
    }
}
