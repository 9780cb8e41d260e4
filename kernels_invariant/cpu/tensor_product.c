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
 * 3. c / u is truncated and added to the low word. The same rounding takes that to binary32.
 *
 * E comes from adds and maxima of bytes. A row's slice goes that way if all of these hold, and
 * otherwise to tensor_terms:
 *
 * a. c is finite, and no factor's exponent is above 23. A factor's height is its exponent plus 104,
 *    or 0, so a sum of two fits a byte. A product with a height of 0 counts as -81 at most.
 * b. In each block and column, some product has an exponent of -76 or more. So the largest is a
 *    true one, above the profile's floor, and u >= 2^-101: no result is subnormal. A factor that is
 *    zero or subnormal widens to a wrong value below 2^-126, but either product is less than u.
 * c. In the row, or else in all columns, the significands of every 8 factors have slack: they
 *    add up to 15 at most. The other factors' are below 2, so L products and c add up to less than
 *    4L x 2^E, which is 2^31 u or less. The low word therefore holds the total.
 *
 * No corner rule bears on such a step. */
#include <assert.h>
#include <fenv.h>

#include "base/mem.h"
#include "kernels_invariant/cpu/tensor_terms.h"
#include "kernels_invariant/cpu/tensor_widening.h"

enum {
    STEP_ROWS = 6,
    LEAST_TOP = 127 - 76,                      /* with the bias of binary32 */
    HEIGHTS_OVER_TOP = 127 - 2 * LEAST_FACTOR, /* two heights, less their product's exponent */
    SUM_BIAS = ROW_BIAS + PANEL_BIAS + 127 - 1023,
};

/* A row on its way through a slice of the panel. */
typedef struct {
    /* By a block's last run: its products' largest exponent, and how many are negative. */
    vb tops[QUARTER / RUN][PANEL_VECTORS], negatives[QUARTER / RUN][PANEL_VECTORS];
    vu top[STEP_VECTORS]; /* the bits of 2^E, in the step under way */
    const double *values;
    float *c;
} tile_row;

/* Finds the tops and the negatives. Returns whether no top is too small, and c is finite. */
__attribute__((noinline)) static bool prepare_row(int block, const row_slice *a,
                                                  const wide_panel *b, tile_row *to)
{
    static const uint8_t bits_set[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
    vi greatest_c = {0};
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++)
        greatest_c = vmax_int(greatest_c, (vi)vload(to->c + v * LANES) & 0x7fffffff);
    vb tops[PANEL_VECTORS] = {0}, negatives[PANEL_VECTORS] = {0}, least = vsplat_byte(255);
    UNROLL
    for (int i = 0; i < QUARTER; i++) {
        vb height = (vb)vsplat(a->heights[i]);
        vu four_signs = (vu)vsplat(a->signs[i / 4]);
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++) {
            tops[v] = (vb)vopaque((vu)vmax_bytes(tops[v], b->heights[i][v] + height));
            if (i % 4 == 0)
                negatives[v] += (vb)vlook_up(bits_set, b->signs[i / 4][v] ^ four_signs);
        }
        if (i != QUARTER - 1 && (i != RUN - 1 || block != RUN))
            continue;
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++) {
            least = vmin_bytes(least, tops[v]);
            to->tops[i / RUN][v] = tops[v] - HEIGHTS_OVER_TOP;
            to->negatives[i / RUN][v] = negatives[v];
            tops[v] = negatives[v] = (vb){0};
        }
    }
    return !vany((greatest_c >= 0x7f800000) | ((vi)(least < LEAST_TOP + HEIGHTS_OVER_TOP) != 0));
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
    assert((rules->block == RUN || rules->block == 2 * RUN) && kept <= 25);
    const vu zero = {0}, first = (vu)vlanes() % 4 * 4 + 0x80808000;
    return (step_constants){zero + 0x7f800000,
                            zero - (kept << 23),
                            zero + ((254 + kept) << 23),
                            zero + ((SUM_BIAS + 52 - kept) << 20 | 1 << 19),
                            {first, first + 1, first + 2, first + 3},
                            (size_t)rules->block};
}

/* The step from input k, for the columns from vector `first`. `rows` is a constant. The fences
 * keep all else in memory, since the sums need the registers. The loops have fixed bounds, or clang
 * unrolls them before it knows `rows`. */
INLINE void step(int rows, const step_constants *with, tile_row *a, const wide_panel *b, size_t k,
                 size_t first)
{
    const size_t end = k + with->block, last_run = (end - 1) % QUARTER / RUN;
    const vu quarter = with->quarters[k / QUARTER], exponent = with->exponent,
             to_sum = with->to_sum;
    vd sums[STEP_ROWS][2 * STEP_VECTORS];
    UNROLL
    for (int i = 0; i < STEP_ROWS * STEP_VECTORS; i++) {
        int r = i / STEP_VECTORS, v = i % STEP_VECTORS;
        if (r >= rows)
            continue;
        vu top = vpick_bytes(a[r].tops[last_run][first + v], quarter) << 23;
        top = (vu)vmax_int((vi)top, (vi)((vu)vload(a[r].c + (first + v) * LANES) & exponent));
        a[r].top[v] = top;
        vu low = vpick_bytes(a[r].negatives[last_run][first + v], quarter),
           high = (top >> 3) + to_sum;
        sums[r][2 * v] = vjoin(low, high, false);
        sums[r][2 * v + 1] = vjoin(low, high, true);
    }
    do {
        const double *x[STEP_ROWS];
        UNROLL
        for (int r = 0; r < STEP_ROWS; r++)
            x[r] = r < rows ? a[r].values + place_of(k / RUN * RUN) : NULL;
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
                vd factor = vsplat_double(x[r][place_of(i)]);
                UNROLL
                for (int v = 0; v < 2 * STEP_VECTORS; v++)
                    sums[r][v] = vaccumulate_double(factor, w[v], sums[r][v]);
            }
        }
    } while ((k += RUN) < end);
    const vu to_inverse = with->to_inverse, to_unit = with->to_unit;
    UNROLL
    for (int i = 0; i < STEP_ROWS * STEP_VECTORS; i++) {
        int r = i / STEP_VECTORS, v = i % STEP_VECTORS;
        if (r >= rows)
            continue;
        float *c = a[r].c + (first + v) * LANES;
        vu top = a[r].top[v];
        vi total = vtruncate(vload(c) * (vf)(to_inverse - top)) +
                   vlow_words(sums[r][2 * v], sums[r][2 * v + 1]);
        vstore(c, __builtin_convertvector(total, vf) * (vf)(top + to_unit));
    }
}

/* Out of line, which keeps its arithmetic between the changes of the rounding mode. */
__attribute__((noinline)) static void steps(const step_constants *with, int32_t rows, tile_row *a,
                                            const wide_panel *b)
{
    UNROLL
    for (int height = 1; height <= STEP_ROWS; height++)
        for (size_t k = 0; height == rows && k < SLICE; k += with->block) {
            ROLLED
            for (size_t first = 0; first < PANEL_VECTORS; first += STEP_VECTORS)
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

/* Of n inputs from k. Those past the product's last are the next panel's. */
INLINE void prefetch_weights(const product *p, int32_t k, int32_t n)
{
    uintptr_t panel = (uintptr_t)(k < p->k ? p->panel : p->next);
    for (size_t i = (size_t)(k < p->k ? k : k - p->k); n; i++, n--)
        __builtin_prefetch((const void *)(panel + panel_row(p, DTYPE_BF16, i)), 0, 2);
}

/* The tiles are as equal as they can be, since a short one runs slowly. */
static void multiply_slice(const profile *rules, const product *p, int32_t first,
                           const wide_panel *b)
{
    const step_constants with = constants_of(rules);
    const row_slice *shared = p->widened ? p->widened + first / SLICE * p->rows : NULL;
    row_slice own[STEP_ROWS];
    tile_row tile[STEP_ROWS];
    int32_t ready = 0, refused = 0, height = 0, share = CEIL_DIV(SLICE, p->rows);
    fesetround(FE_TOWARDZERO);
    for (int32_t row = 0; row < p->rows; row++) {
        int32_t left = p->rows - row;
        height = ready ? height : CEIL_DIV(left, CEIL_DIV(left, STEP_ROWS));
        if (row * share < SLICE)
            prefetch_weights(p, first + SLICE + row * share, share);
        const row_slice *a = shared ? &shared[row] : &own[ready];
        if (!shared)
            widen_row_slice(p->a + row * p->a_stride + first, &own[ready]);
        tile[ready].values = a->values;
        tile[ready].c = p->c + row * p->c_stride;
        bool fit = a->small_enough && (a->has_slack || b->has_slack) &&
                   prepare_row(rules->block, a, b, &tile[ready]);
        ready += fit;
        refused += !fit;
        if (ready == height || left == 1) {
            steps(&with, ready, tile, b);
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
    for (int32_t row = 0; p->mode == PRODUCT_SET && row < p->rows; row++) {
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++) /* a memset this short is slow to start */
            vstore(p->c + row * p->c_stride + v * LANES, (vf)vopaque((vu){0}));
    }
    wide_panel b;
    int32_t first = 0;
    for (; p->rows >= FEWEST_ROWS && first + SLICE <= p->k; first += SLICE)
        if (widen_panel_slice(p, (size_t)first, &b))
            multiply_slice(rules, p, first, &b);
        else
            by_terms(rules, p, 0, p->rows, first, SLICE);
    if (first < p->k)
        by_terms(rules, p, 0, p->rows, first, p->k - first);
}
