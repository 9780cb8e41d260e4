/* The vector kernels' matrix products, on values that the self-test's trials do not reach. */
#include <fenv.h>
#include <stdio.h>

#include "base/mem.h"
#include "base/random.h"
#include "engine/blocks/random_weights.h"
#include "engine/forward/selftest.h"
#include "kernels_invariant/math/bits.h"
#include "kernels_invariant/math/layer.h"
#include "kernels_invariant/reference/reference.h"
#include "kernels_invariant/reference/tensor_step.h"
#include "tests/support/support.h"

/* A bf16 value near 2^centre, or now and then a zero, a subnormal, or the largest significand. */
static uint16_t wide_value(rng *r, int centre, int spread, bool specials)
{
    int field = 127 + centre + rng_between(r, -spread, spread), kind = rng_between(r, 0, 40);
    uint16_t h = (uint16_t)(rng_next(r) & 0x807f) | (uint16_t)(MIN(MAX(field, 0), 254) << 7);
    if (kind == 0 && specials && rng_between(r, 0, 9) == 0)
        return h % 2 ? h | 0x7f80 : (h & 0x8000) | 0x7f80;
    return kind == 1 ? h & 0x8000 : kind == 2 ? h & 0x807f : h;
}

/* With other corner rules, as a later profile may have them. */
static profile profile_for(rng *r, size_t index, bool other_corners)
{
    profile row = profiles[index];
    for (int rule = 0; other_corners && rule < CORNER_RULES; rule++)
        row.corners[rule] = rng_between(r, 0, corner_rules[rule].count - 1);
    return row;
}

static kernel_table *open_table(const kernel_set *set, const profile *p, device *d, int32_t rows)
{
    diag err;
    kernel_table *t;
    assert_ok(set->open(p, d, &(kernel_limits){rows, 1, 64, 1, 1, 16, .vocab = 32}, &t, &err));
    return t;
}

static void project(kernel_table *t, const matrix *m, int32_t rows, const float *in,
                    const float *norm, float *y)
{
    void *operand = mem_new(t->operand_bytes(rows, m->inputs), 1);
    t->norm(t, &(norm_args){
                   .n_rows = rows, .width = m->inputs, .in = in, .weight = norm, .out = operand});
    t->matmul(t, &(matmul_args){m, rows, operand, y, false});
    free(operand);
}

static void assert_same(float got, float want, const kernel_set *set, const profile *p,
                        uint64_t seed, int output)
{
    if (f32_bits(got) != f32_bits(want) && !(isnan(got) && isnan(want)))
        ck_abort_msg("%s, %s, seed %llu, output %d: got %a, want %a", set->name, p->name,
                     (unsigned long long)seed, output, got, want);
}

/* ---- One row ---- */

enum { OUTPUTS = 64, INPUTS = 88 };

/* Rows of ones have a norm of 1, so the norm's weights become the matmul's operand. */
static void multiply(const kernel_set *set, const profile *p, const uint16_t *w, const float *x,
                     float *y)
{
    device *d = cpu_device_new(1);
    kernel_table *t = open_table(set, p, d, 1);
    float ones[INPUTS];
    for (int i = 0; i < INPUTS; i++)
        ones[i] = 1;
    matrix m = {.format.type = DTYPE_BF16, .outputs = OUTPUTS, .inputs = INPUTS};
    m.packed = mem_new(t->packed_bytes(&m), 1);
    t->pack_weights(t, &(pack_args){&m, 0, 0, OUTPUTS, {.values = w}});
    project(t, &m, 1, ones, x, y);
    free(m.packed);
    t->close(t);
    device_close(d);
}

START_TEST(products_match_the_reference_over_the_whole_range_of_bf16)
{
    for (uint64_t seed = 0; seed < (soaking() ? 60000 : 1200); seed++) {
        rng r = {seed};
        profile row = profile_for(&r, seed % n_profiles, seed / n_profiles % 2), *p = &row;
        int centre = rng_between(&r, -80, 70), spread = 1 << rng_between(&r, 0, 7);
        bool largest_sums = seed % 50 < 3;
        uint16_t w[OUTPUTS * INPUTS];
        float x[INPUTS], got[OUTPUTS], want[OUTPUTS];
        for (size_t i = 0; i < COUNT_OF(w); i++)
            w[i] = largest_sums ? 0x3fff - i % 3 : wide_value(&r, centre, spread, seed % 4 == 0);
        for (size_t i = 0; i < INPUTS; i++)
            x[i] = bf16_value(largest_sums ? 0x3fff + i / 16 * 0x280
                                           : wide_value(&r, centre, spread, false));
        multiply(kernel_sets[_i], p, w, x, got);
        multiply(&reference_kernels, p, w, x, want);
        for (int j = 0; j < OUTPUTS; j++)
            assert_same(got[j], want[j], kernel_sets[_i], p, seed, j);
    }
}
END_TEST

/* ---- Many rows, which a tensor profile takes another way if a slice of 64 inputs allows it ----
 */

enum { MOST_ROWS = 15, COLUMNS = 32, SLICE = 64, SLICES = 2, DEPTH = SLICES * SLICE + 24 };

typedef enum {
    ORDINARY,
    LARGE_INPUTS, /* about the greatest factor, against weights of any size below it */
    LARGE_WEIGHTS,
    SMALL_PRODUCTS, /* about the least top, among large factors that meet tiny ones or zeros */
    FULL_SUMS,      /* about the bound of a sum */
    ANY_SIZE,       /* which leaves the next slice a c that is huge, tiny or not finite */
    REGIMES,
} regime;

typedef struct {
    regime regime;
    int centre, spread, fraction;
    uint64_t large_inputs, large_weights; /* a bit for each input */
} slice_plan;

static slice_plan plan_slice(rng *r)
{
    slice_plan s = {(regime)rng_between(r, 0, REGIMES - 1), 0, 1 << rng_between(r, 0, 4), 0, 0, 0};
    s.centre = s.regime == ANY_SIZE         ? rng_between(r, -80, 70)
               : s.regime == SMALL_PRODUCTS ? rng_between(r, -42, -36)
                                            : rng_between(r, -20, 5);
    s.fraction = 127 - (rng_between(r, 0, 1) ? rng_between(r, 0, 4) : rng_between(r, 12, 20));
    s.large_inputs = rng_next(r) & 0x1111111111111111;
    s.large_weights = rng_next(r) & 0x2222222222222222;
    return s;
}

static uint16_t with_exponent(rng *r, int exponent)
{
    return (uint16_t)(rng_next(r) & 0x807f) | (uint16_t)(MAX(127 + exponent, 0) << 7);
}

/* `over` moves a whole row, or all the weights, across the edge that the regime is about. */
static uint16_t planned_value(rng *r, const slice_plan *s, bool weight, int k, int over)
{
    bool large = (weight ? s->large_weights : s->large_inputs) >> k & 1;
    bool meets_large = (weight ? s->large_inputs : s->large_weights) >> k & 1;
    switch (s->regime) {
    case LARGE_INPUTS:
    case LARGE_WEIGHTS:
        if (weight == (s->regime == LARGE_WEIGHTS))
            return with_exponent(r, rng_between(r, 20, 22 + weight + over * (1 + 2 * weight)));
        return with_exponent(r, 22 + weight - rng_between(r, 0, s->spread * 2));
    case SMALL_PRODUCTS:
        if (large)
            return with_exponent(r, 22 + weight);
        if (meets_large)
            return rng_between(r, 0, 3) ? with_exponent(r, rng_between(r, -130, -100)) : 0;
        return with_exponent(r, s->centre + over - rng_between(r, 0, 1));
    case FULL_SUMS: /* each block's sum is a c that nearly fills the next block's last place */
        return (uint16_t)((127 + s->centre + !weight * k / 16 * 5) << 7 |
                          (over ? 127 : s->fraction));
    default:
        return wide_value(r, s->centre, s->spread, s->regime == ANY_SIZE && over);
    }
}

/* The CPU's operand has 256 values for each row. Copies of the columns make a task of several
 * panels, which share the rows. */
static void multiply_rows(kernel_table *t, int32_t rows, int32_t copies, const uint16_t *w,
                          const float *x, float *y)
{
    matrix m = {.format.type = DTYPE_BF16, .outputs = copies * COLUMNS, .inputs = DEPTH};
    m.packed = mem_new(t->packed_bytes(&m), 1);
    for (int32_t i = 0; i < copies; i++)
        t->pack_weights(t, &(pack_args){&m, 0, i * COLUMNS, COLUMNS, {.values = w}});
    ck_assert_uint_eq(t->operand_bytes(rows, DEPTH), (size_t)rows * PRODUCT_CHUNK * sizeof *x);
    t->matmul(t, &(matmul_args){&m, rows, x, y, false});
    free(m.packed);
}

START_TEST(many_rows_match_the_chain_on_both_sides_of_every_guard)
{
    enum { MOST_COPIES = 32 };
    device *d = cpu_device_new(1);
    for (uint64_t seed = 0; seed < (soaking() ? 40000 : 800); seed++) {
        rng r = {seed};
        profile p = profile_for(&r, 1 + seed % (n_profiles - 1), seed / n_profiles % 2);
        int32_t rows = rng_between(&r, 5, MOST_ROWS), copies = seed % 17 ? 1 : MOST_COPIES;
        static uint16_t w[COLUMNS][DEPTH], a[MOST_ROWS][DEPTH];
        static float x[MOST_ROWS][PRODUCT_CHUNK], y[MOST_ROWS * MOST_COPIES * COLUMNS];
        for (int first = 0; first < DEPTH; first += SLICE) {
            /* Large products hide what came before, so the last inputs are tiny, and often more. */
            bool tiny = first == SLICES * SLICE || (first && rng_between(&r, 0, 2) == 0);
            slice_plan s = tiny ? (slice_plan){ORDINARY, .centre = -75} : plan_slice(&r);
            int n = MIN(DEPTH - first, SLICE), weights_over = rng_between(&r, 0, 3) == 0;
            for (int i = 0; i < COLUMNS * n; i++)
                w[i / n][first + i % n] = planned_value(&r, &s, true, i % n, weights_over);
            for (int row = 0; row < rows; row++)
                for (int k = first, over = rng_between(&r, 0, 2); k < first + n; k++) {
                    uint32_t high = planned_value(&r, &s, false, k - first, over);
                    uint32_t low = s.regime == FULL_SUMS ? 0 : (uint32_t)rng_next(&r) & 0xc001;
                    bool wraps = s.regime == ORDINARY && rng_between(&r, 0, 3000) == 0;
                    x[row][k] = f32_from_bits(wraps ? 0x7fffffff : high << 16 | low);
                    a[row][k] = bf16_round(x[row][k]);
                }
        }
        kernel_table *t = open_table(kernel_sets[_i], &p, d, rows);
        multiply_rows(t, rows, copies, w[0], x[0], y);
        t->close(t);
        ck_assert_int_eq(fegetround(), FE_TONEAREST);
        for (int i = 0; i < rows * COLUMNS; i++) {
            int row = i / COLUMNS, j = i % COLUMNS;
            float want = tensor_chain(&p, a[row], w[j], DEPTH, 0);
            for (int copy = 0; copy < copies; copy++)
                assert_same(y[(row * copies + copy) * COLUMNS + j], want, kernel_sets[_i], &p, seed,
                            i);
        }
    }
    device_close(d);
}
END_TEST

/* Several panels share a task, over several chunks. A row alone goes the way of few rows. */
START_TEST(many_rows_have_the_bits_that_each_has_alone)
{
    enum { ROWS = 13, WIDE = 640, TALL = 1664 };
    const weight_format formats[] = {
        {.type = DTYPE_BF16},
        {CODES_E4M3, .scales = SCALES_F32, .group = 128, .groups = WIDE / 128, .banded = true},
        {CODES_INT4, .group = 32, .groups = WIDE / 32, .zero = 8},
    };
    rng r = {1};
    device *d = cpu_device_new(1);
    static float x[ROWS * WIDE], together[ROWS * TALL], alone[TALL];
    static uint16_t values[TALL * WIDE];
    for (size_t i = 0; i < COUNT_OF(x); i++)
        x[i] = rng_signed(&r);
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = bf16_round(rng_signed(&r));
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        kernel_table *t = open_table(kernel_sets[_i], &profiles[1 + i % (n_profiles - 1)], d, ROWS);
        matrix m = {.format = formats[i], .outputs = TALL, .inputs = WIDE};
        m.packed = mem_new(t->packed_bytes(&m), 1);
        weight_rows w = {.values = values};
        if (m.format.codes)
            w = random_codes(&r, &m.format, TALL, WIDE, 1);
        t->pack_weights(t, &(pack_args){&m, 0, 0, TALL, w});
        project(t, &m, ROWS, x, x, together);
        for (size_t row = 0; row < ROWS; row += 4) {
            project(t, &m, 1, x + row * WIDE, x, alone);
            ck_assert(isnormal(alone[TALL - 1]));
            ck_assert_mem_eq(alone, together + row * TALL, sizeof alone);
        }
        if (m.format.codes)
            random_codes_free(&w);
        free(m.packed);
        t->close(t);
    }
    device_close(d);
}
END_TEST

void add_tests(TCase *tests)
{
    device cpu = {.kind = DEVICE_CPU};
    for (int i = 0; i < (int)n_kernel_sets; i++) {
        if (kernel_sets[i]->device != DEVICE_CPU || kernel_sets[i] == &reference_kernels)
            continue;
        if (!kernel_set_runs(kernel_sets[i], &cpu, &profiles[0])) {
            printf("skipped: the %s kernels, which this CPU cannot run\n", kernel_sets[i]->name);
            continue;
        }
        tcase_add_loop_test(tests, products_match_the_reference_over_the_whole_range_of_bf16, i,
                            i + 1);
        tcase_add_loop_test(tests, many_rows_match_the_chain_on_both_sides_of_every_guard, i,
                            i + 1);
        tcase_add_loop_test(tests, many_rows_have_the_bits_that_each_has_alone, i, i + 1);
    }
    fflush(stdout);
}
