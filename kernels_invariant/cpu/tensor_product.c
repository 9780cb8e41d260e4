/* Products as chains of tensor-core steps, at one binary64 fused multiply-add for each term.
 *
 * With E and F as in the specification, a step counts in units of u = 2^(E - F).
 *
 * 1. A sum that starts near 1.5 x 2^52 u has u as its last bit, and its low word counts units
 *    modulo 2^32. Rounding toward zero, a multiply-add of the product p adds floor(p / u) to that.
 * 2. The step wants trunc(p / u), which is 1 more if p is negative and no multiple of u. So each
 *    factor is nudged, away from zero by 2^-40 of its leading bit, and p grows by less than 2^-38
 *    of itself. It is then no multiple of u, nor has it passed one: p has 16 bits and is below
 *    2^27 u, so the next is at least 2^-27 p away. Hence trunc(p / u) is the floor of the nudged
 *    quotient, plus 1 if the factors' signs differ. The sum starts with the count of such pairs.
 * 3. The same rounding then takes the total to binary32, as the step does.
 *
 * E comes from adds and maxima of bytes. A row's slice goes that way if all of these hold, and
 * otherwise to tensor_terms:
 *
 * a. c is finite, and no factor's exponent is above 23. Exponents below -104 count as -104, which
 *    fits a sum of two into a byte. A product with such a factor then counts as -81 at most.
 * b. In each block and column, some product has an exponent of -76 or more. So the largest is a
 *    true one, above the profile's floor, and u >= 2^-101: no result is subnormal. A factor that is
 *    zero or subnormal widens to a wrong value below 2^-126, but either product is less than u.
 * c. In the row, or else in all columns, the significands of every 8 factors add up to 15 at most.
 *    The other factors' are below 2, so the terms of L products and c add up to less than 4L x 2^E,
 *    which is 2^31 u or less. The low word therefore holds the total.
 *
 * No corner rule bears on such a step. */
#include <fenv.h>

#include "base/mem.h"
#include "kernels_invariant/cpu/simd_math.h"
#include "kernels_invariant/cpu/tensor_terms.h"

enum {
    RUN = 8,           /* of k. A block is one run or two. */
    QUARTER = 2 * RUN, /* Where a word has a byte for each quarter, they go in rising order. */
    SLICE = 4 * QUARTER,
    VECTORS = PANEL / LANES,
    STEP_ROWS = 6,
    STEP_VECTORS = LANES == 8 ? 1 : 2, /* AVX2 has half the registers */
    FEWEST_ROWS = 6,                   /* that repay the widening of a panel */

    /* Exponents, with the bias of binary32. */
    GREATEST_FACTOR = 127 + 23,
    LEAST_FACTOR = GREATEST_FACTOR - 127,
    LEAST_TOP = 127 - 76,
    /* A height is an exponent less LEAST_FACTOR. Two heights and this make their product's. */
    HEIGHTS_TO_TOP = 2 * LEAST_FACTOR - 127,
    /* What widening sets above an exponent's 8 bits. It scales the values, and the sums follow. */
    ROW_BIAS = 0x700,
    PANEL_BIAS = 0x100,
    SUM_BIAS = ROW_BIAS + PANEL_BIAS + 127 - 1023,
    SLACK = 128, /* that a run's significands must leave below 16, in units of their last bit */
};

typedef struct {
    vd values[VECTORS / STEP_VECTORS][SLICE][2 * STEP_VECTORS];
    vb heights[QUARTER][VECTORS];
    vu signs[QUARTER / 4][VECTORS]; /* four inputs' in each byte */
    bool has_slack;
} wide_panel;

typedef struct {
    _Alignas(64) double values[SLICE];
    /* By a block's last run: its products' largest exponent, and how many are negative. */
    vb tops[QUARTER / RUN][VECTORS], negatives[QUARTER / RUN][VECTORS];
    float heights[QUARTER]; /* not numbers, but words */
    float *c;
    vf units[STEP_VECTORS]; /* of the step under way */
} wide_row;

INLINE vb every_byte(uint8_t x)
{
    return (vb){0} + x;
}

INLINE bool any_byte(vb x)
{
    return vany((vi)x != 0);
}

/* From a vector of bf16 values for each quarter: the 8 bits of each from `bit`, which is 0 to 8. */
INLINE vb bytes_from(const vu *x, int bit)
{
    vus even = (vus)(x[0] >> 16 | x[2]), odd = (vus)(x[1] >> 16 | x[3]);
    return (vb)((even >> bit & 0xff) | (odd << (8 - bit) & 0xff00));
}

INLINE vb heights_of(vb exponents)
{
    return vmax_bytes(exponents, every_byte(LEAST_FACTOR)) - LEAST_FACTOR;
}

/* bf16 values as two vectors of nudged doubles. */
INLINE void widen(vu x, uint32_t bias, void *to)
{
    vu high = ((vu)((vi)x >> 3) & (0x8fffffff | bias << 20)) | bias << 20, nudge = (vu){0} + 4096;
    vstore(to, (vf)vjoin(nudge, high, false));
    vstore((vd *)to + 1, (vf)vjoin(nudge, high, true));
}

/* Where that leaves element k of a row. */
INLINE size_t place_of(size_t k)
{
    return k / LANES * LANES + k % 4 / 2 * (LANES / 2) + k % LANES / 4 * 2 + k % 2;
}

/* Returns whether its factors are small enough. */
__attribute__((noinline)) static bool widen_panel(const product *p, size_t first, wide_panel *to)
{
    const size_t quarter = panel_row(p, DTYPE_BF16, QUARTER);
    vb greatest = {0}, least_slack = every_byte(SLACK);
    for (size_t v = 0; v < VECTORS; v++) {
        vb slack = {0};
        vu signs = {0};
        for (size_t i = 0; i < QUARTER; i++) {
            size_t offset = panel_row(p, DTYPE_BF16, first + i);
            const char *words = (const char *)p->panel + offset + v % PANEL_WORDS * sizeof(vu);
            vu x[4];
            UNROLL
            for (size_t q = 0; q < 4; q++) {
                x[q] = (vu)vload(words + q * quarter);
                x[q] = v < PANEL_WORDS ? x[q] << 16 : x[q] & 0xffff0000;
                widen(x[q], PANEL_BIAS,
                      &to->values[v / STEP_VECTORS][q * QUARTER + i][v % STEP_VECTORS * 2]);
            }
            vb exponents = bytes_from(x, 7);
            greatest = vmax_bytes(greatest, exponents);
            to->heights[i][v] = heights_of(exponents);
            signs = (signs >> 1 & 0x07070707) | ((vu)bytes_from(x, 8) >> 4 & 0x08080808);
            to->signs[i / 4][v] = signs;
            slack = vmin_bytes(slack + (~bytes_from(x, 0) & 127), every_byte(SLACK));
            if (i % RUN == RUN - 1) {
                least_slack = vmin_bytes(least_slack, slack);
                slack = (vb){0};
            }
        }
    }
    to->has_slack = !any_byte(least_slack ^ SLACK);
    return !any_byte((vb)(greatest > GREATEST_FACTOR));
}

static bool row_has_slack(const float *a)
{
    for (int run = 0; run < SLICE; run += RUN)
        for (int i = 0, slack = 0; slack < SLACK; i++) {
            if (i == RUN)
                return false;
            slack += ~bf16_round(a[run + i]) & 127;
        }
    return true;
}

/* Returns whether its factors are small enough and its c is finite. Each of `signs` has a run's. */
INLINE bool widen_row(const float *a, wide_row *to, uint32_t *signs)
{
    vi greatest = {0}, greatest_c = {0};
    UNROLL
    for (int i = 0; i < QUARTER; i += LANES) {
        vu x[4];
        UNROLL
        for (int q = 0; q < 4; q++) {
            vu bits = (vu)vload(a + q * QUARTER + i);
            greatest = vmax_int(greatest, (vi)bits & 0x7fffffff);
            x[q] = vround_number_bf16(bits);
            widen(x[q], ROW_BIAS, to->values + q * QUARTER + i);
            signs[0] |= (vsigns(bits) << i & 0xff) << 8 * q;
            signs[1] |= vsigns(bits) << i >> RUN << 8 * q;
        }
        vstore(to->heights + i, (vf)heights_of(bytes_from(x, 7)));
    }
    UNROLL
    for (int v = 0; v < VECTORS; v++)
        greatest_c = vmax_int(greatest_c, (vi)vload(to->c + v * LANES) & 0x7fffffff);
    return !vany((greatest > GREATEST_FACTOR << 23) | (greatest_c >= 0x7f800000));
}

/* Prepares a row's steps, and returns whether they may go ahead. */
__attribute__((noinline)) static bool prepare_row(int block, const float *a, const wide_panel *b,
                                                  wide_row *to)
{
    static const uint8_t bits_set[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
    uint32_t signs[QUARTER / RUN] = {0};
    bool fit = widen_row(a, to, signs);
    FENCE; /* so that loads spread the heights over the lanes, and not shuffles */
    vb tops[VECTORS] = {0}, negatives[VECTORS] = {0}, least = every_byte(255);
    UNROLL
    for (int i = 0; i < QUARTER; i++) {
        vb height = (vb)vsplat(to->heights[i]);
        uint32_t four_signs = signs[i / RUN] >> i % RUN & 0x0f0f0f0f;
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            tops[v] = (vb)vopaque((vu)vmax_bytes(tops[v], b->heights[i][v] + height));
            if (i % 4 == 0)
                negatives[v] += (vb)vlook_up(bits_set, b->signs[i / 4][v] ^ four_signs);
        }
        if (i != QUARTER - 1 && (i != RUN - 1 || block != RUN))
            continue;
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            least = vmin_bytes(least, tops[v]);
            to->tops[i / RUN][v] = tops[v] - -HEIGHTS_TO_TOP;
            to->negatives[i / RUN][v] = negatives[v];
            tops[v] = negatives[v] = (vb){0};
        }
    }
    return fit && !any_byte((vb)(least < LEAST_TOP - HEIGHTS_TO_TOP)) &&
           (b->has_slack || row_has_slack(a));
}

/* What takes the bits of 2^E to those of u, of 1 / u and of a sum's high word. */
typedef struct {
    vu exponent, to_unit, to_inverse, to_sum;
    vu quarters[4]; /* what picks a word's byte */
    size_t block;
} step_constants;

static step_constants constants_of(const profile *rules)
{
    const uint32_t kept = (uint32_t)rules->kept_bits;
    const vu zero = {0}, first = (vu)vlanes() % 4 * 4 + 0x80808000;
    return (step_constants){zero + 0x7f800000,
                            zero - (kept << 23),
                            zero + ((254 + kept) << 23),
                            zero + ((SUM_BIAS + 52 - kept) << 20 | 1 << 19),
                            {first, first + 1, first + 2, first + 3},
                            (size_t)rules->block};
}

/* The step from input k, for the columns from vector `first`. `rows` is a constant. The fences
 * keep all else in memory, since the sums need the registers. */
INLINE void step(int rows, const step_constants *with, wide_row *a, const wide_panel *b, size_t k,
                 size_t first)
{
    const size_t end = k + with->block, last_run = (end - 1) % QUARTER / RUN;
    vd sums[STEP_ROWS][2 * STEP_VECTORS];
    const vu quarter = with->quarters[k / QUARTER];
    UNROLL
    for (int i = 0; i < STEP_ROWS * STEP_VECTORS; i++) {
        int r = i / STEP_VECTORS, v = i % STEP_VECTORS;
        if (r >= rows)
            continue;
        vf c = vload(a[r].c + (first + v) * LANES);
        vu top = vpick_bytes(a[r].tops[last_run][first + v], quarter) << 23;
        top = (vu)vmax_int((vi)top, (vi)((vu)c & with->exponent));
        a[r].units[v] = (vf)(top + with->to_unit);
        vu low = (vu)vtruncate(c * (vf)(with->to_inverse - top)) +
                 vpick_bytes(a[r].negatives[last_run][first + v], quarter);
        vu high = (top >> 3) + with->to_sum;
        sums[r][2 * v] = vjoin(low, high, false);
        sums[r][2 * v + 1] = vjoin(low, high, true);
    }
    do {
        const char *x = (const char *)(a->values + place_of(k / RUN * RUN));
        UNROLL
        for (size_t i = 0; i < RUN; i++) {
            FENCE;
            vd w[2 * STEP_VECTORS];
            UNROLL
            for (int v = 0; v < 2 * STEP_VECTORS; v++)
                w[v] = (vd)vopaque((vu)b->values[first / STEP_VECTORS][k + i][v]);
            UNROLL
            for (int r = 0; r < STEP_ROWS; r++) {
                if (r >= rows)
                    continue;
                vd factor = vsplat_double(((const double *)(x + r * sizeof *a))[place_of(i)]);
                UNROLL
                for (int v = 0; v < 2 * STEP_VECTORS; v++)
                    sums[r][v] = vaccumulate_double(factor, w[v], sums[r][v]);
            }
        }
    } while ((k += RUN) < end);
    UNROLL
    for (int i = 0; i < STEP_ROWS * STEP_VECTORS; i++) {
        int r = i / STEP_VECTORS, v = i % STEP_VECTORS;
        if (r >= rows)
            continue;
        vi total = vlow_words(sums[r][2 * v], sums[r][2 * v + 1]);
        vstore(a[r].c + (first + v) * LANES, __builtin_convertvector(total, vf) * a[r].units[v]);
    }
}

/* Out of line, which keeps its arithmetic between the changes of the rounding mode. */
__attribute__((noinline)) static void steps(const step_constants *with, int32_t rows, wide_row *a,
                                            const wide_panel *b)
{
    UNROLL
    for (int height = 1; height <= STEP_ROWS; height++)
        for (size_t k = 0; height == rows && k < SLICE; k += with->block) {
            ROLLED
            for (size_t first = 0; first < VECTORS; first += STEP_VECTORS)
                step(height, with, a, b, k, first);
        }
}

/* Continues the chains of some rows over n inputs from `first`. */
static void by_terms(const profile *rules, const product *p, int32_t row, int32_t rows,
                     int32_t first, int32_t n)
{
    size_t offset = panel_row(p, DTYPE_BF16, (size_t)first);
    product part = *p;
    part.rows = rows;
    part.k = n;
    part.a += row * p->a_stride + first;
    part.panel = (const char *)p->panel + offset;
    part.next = (const void *)((uintptr_t)p->next + offset);
    part.c += row * p->c_stride;
    tensor_terms(rules, &part);
}

/* A row's share of the weights that follow the slice from `first`. */
INLINE void prefetch_after(const product *p, int32_t first, int32_t row, int32_t share)
{
    for (int32_t k = row * share; k < MIN((row + 1) * share, SLICE); k++) {
        int32_t next = first + SLICE + k;
        uintptr_t panel = (uintptr_t)(next < p->k ? p->panel : p->next);
        size_t offset = panel_row(p, DTYPE_BF16, (size_t)(next < p->k ? next : next - p->k));
        __builtin_prefetch((const void *)(panel + offset), 0, 2);
    }
}

/* The tiles are as equal as they can be, since a short one runs slowly. */
static void multiply_slice(const profile *rules, const product *p, int32_t first,
                           const wide_panel *b)
{
    const step_constants with = constants_of(rules);
    wide_row a[STEP_ROWS];
    int32_t ready = 0, refused = 0, height = 0, share = CEIL_DIV(SLICE, p->rows);
    fesetround(FE_TOWARDZERO);
    for (int32_t row = 0; row < p->rows; row++) {
        int32_t left = p->rows - row;
        height = ready ? height : CEIL_DIV(left, CEIL_DIV(left, STEP_ROWS));
        prefetch_after(p, first, row, share);
        a[ready].c = p->c + row * p->c_stride;
        bool fit = prepare_row(rules->block, p->a + row * p->a_stride + first, b, &a[ready]);
        ready += fit;
        refused += !fit;
        if (ready == height || left == 1) {
            steps(&with, ready, a, b);
            ready = 0;
        }
        if (refused && (fit || left == 1)) {
            fesetround(FE_TONEAREST);
            by_terms(rules, p, row + !fit - refused, refused, first, SLICE);
            fesetround(FE_TOWARDZERO);
            refused = 0;
        }
    }
    fesetround(FE_TONEAREST);
}

void tensor_product(const profile *rules, const product *p)
{
    for (int32_t row = 0; p->mode == PRODUCT_SET && row < p->rows; row++)
        memset(p->c + row * p->c_stride, 0, PANEL * sizeof(float));
    wide_panel b;
    int32_t first = 0;
    for (; p->rows >= FEWEST_ROWS && first + SLICE <= p->k; first += SLICE)
        if (widen_panel(p, (size_t)first, &b))
            multiply_slice(rules, p, first, &b);
        else
            by_terms(rules, p, 0, p->rows, first, SLICE);
    if (first < p->k)
        by_terms(rules, p, 0, p->rows, first, p->k - first);
}
