/* The fast CPU kernels, for each instruction set that this machine runs. */
#include <stdio.h>

#include "base/mem.h"
#include "base/random.h"
#include "engine/forward/backend.h"
#include "kernels_invariant/math/bits.h"
#include "tests/kernels_fast/tolerance.h"
#include "tests/support/support.h"

typedef struct {
    const char *profile;
    dtype weights;
    int threads, head_dim, group;
} setting;

static const setting settings[] = {
    {"portable-1", DTYPE_BF16, 1, 64, 3}, {"portable-1", DTYPE_BF16, 2, 42, 2},
    {"portable-1", DTYPE_F16, 5, 128, 1}, {"portable-1", DTYPE_F32, 3, 22, 7},
    {"hopper-1", DTYPE_BF16, 2, 64, 1},   {"ampere-1", DTYPE_BF16, 1, 16, 3},
};

static kernel_table *open_table(const char *isa, const setting *s, unsigned operations)
{
    diag err;
    backend b;
    kernel_table *t;
    kernel_limits limits = trial_limits(s->head_dim, s->group, 32);
    assert_ok(backend_open(&(backend_options){"cpu", s->profile, isa, s->threads, operations},
                           s->weights, &b, &err));
    assert_ok(backend_open_table(&b, &limits, &t, &err));
    return t;
}

static void close_table(kernel_table *t)
{
    device *d = t->device;
    t->close(t);
    device_close(d);
}

START_TEST(each_kernel_is_within_its_tolerance)
{
    const setting *s = &settings[_i];
    device *cpu = cpu_device_new(1);
    for (size_t set = 1; set < n_kernel_sets; set++) {
        if (!kernel_set_runs(kernel_sets[set], cpu, &profiles[0]))
            continue;
        for (int i = 0; i < FAST_OPERATIONS; i++) {
            kernel_table *t = open_table(kernel_sets[set]->name, s, 1u << i);
            printf("%s %s, %s: off by at most %.1e\n", kernel_sets[set]->name, fast_operations[i],
                   s->profile, assert_all_close(t, trial_of(fast_operations[i]), s->weights));
            close_table(t);
        }
    }
    device_close(cpu);
}
END_TEST

/* How many of the trial's cases differ in any bit. Closes both tables. */
static int cases_that_differ(kernel_table *a, kernel_table *b, const char *kernel)
{
    const trial *which = trial_of(kernel);
    int count = 0;
    for (int number = 0; number < which->cases; number++) {
        buf first = transcript_of(a, which, number, DTYPE_BF16);
        buf second = transcript_of(b, which, number, DTYPE_BF16);
        count += !span_equal(buf_span(&first), buf_span(&second));
        buf_free(&first);
        buf_free(&second);
    }
    close_table(a);
    close_table(b);
    return count;
}

static kernel_table *threaded_table(int threads, unsigned operations)
{
    return open_table(NULL, &(setting){"portable-1", DTYPE_BF16, threads, 32, 2}, operations);
}

START_TEST(how_the_work_is_split_changes_bits)
{
    ck_assert_int_gt(cases_that_differ(threaded_table(1, 1u << _i), threaded_table(4, 1u << _i),
                                       fast_operations[_i]),
                     0);
}
END_TEST

START_TEST(which_thread_finishes_first_changes_nothing)
{
    ck_assert_int_eq(cases_that_differ(threaded_table(4, FAST_ALL), threaded_table(4, FAST_ALL),
                                       fast_operations[_i]),
                     0);
}
END_TEST

START_TEST(a_mask_replaces_only_its_own_entries)
{
    kernel_table *invariant = threaded_table(1, 0), *t = threaded_table(1, (unsigned)_i);
    ck_assert_int_eq(t->matmul != invariant->matmul, (_i & FAST_MATMUL) != 0);
    ck_assert_int_eq(t->attention != invariant->attention, (_i & FAST_ATTENTION) != 0);
    close_table(t);
    close_table(invariant);
}
END_TEST

enum { WIDE_ROWS = 200, WIDE_INPUTS = 16384 + 3, WIDE_OUTPUTS = 65 };

/* So wide that it goes through in slabs of rows. Row 0 is zeros and row 1 has a NaN. Row 2 and
 * output 0 are constant, which gives the largest sum that any two chunks can have. */
static float *wide_product(unsigned operations)
{
    kernel_table *t = threaded_table(2, operations);
    rng random = {1};
    matrix m = {.type = DTYPE_BF16, .outputs = WIDE_OUTPUTS, .inputs = WIDE_INPUTS};
    uint16_t *weights = mem_new((size_t)WIDE_OUTPUTS * WIDE_INPUTS, sizeof *weights);
    float *x = mem_new((size_t)WIDE_ROWS * WIDE_INPUTS, sizeof *x);
    float *constant = x + 2 * (size_t)WIDE_INPUTS;
    for (size_t i = 0; i < (size_t)WIDE_OUTPUTS * WIDE_INPUTS; i++)
        weights[i] = bf16_round(i < WIDE_INPUTS ? 0.00761f : rng_signed(&random));
    for (size_t i = WIDE_INPUTS; i < (size_t)WIDE_ROWS * WIDE_INPUTS; i++)
        x[i] = i / WIDE_INPUTS == 2 ? 1.0f : rng_signed(&random);
    x[WIDE_INPUTS + 700] = NAN;

    void *operand = mem_new(t->operand_bytes(WIDE_ROWS, WIDE_INPUTS), 1);
    float *out = mem_new((size_t)WIDE_ROWS * WIDE_OUTPUTS, sizeof *out);
    m.packed = aligned_alloc(256, ROUND_UP(t->packed_bytes(&m), 256));
    memset(m.packed, 0, t->packed_bytes(&m));
    t->pack_weights(t, &(pack_args){&m, 0, 0, WIDE_OUTPUTS, weights});
    t->norm(t, &(norm_args){WIDE_ROWS, WIDE_INPUTS, x, NULL, constant, 1e-6f, operand});
    t->matmul(t, &(matmul_args){&m, WIDE_ROWS, operand, out, false});
    free(m.packed);
    free(operand);
    free(x);
    free(weights);
    close_table(t);
    return out;
}

START_TEST(a_large_batch_neither_overflows_nor_hides_nor_spreads_a_nan)
{
    float *got = wide_product(FAST_MATMUL), *want = wide_product(0);
    double typical = sqrt(WIDE_INPUTS / 3.0);
    for (size_t i = 0; i < (size_t)WIDE_ROWS * WIDE_OUTPUTS; i++)
        if (i / WIDE_OUTPUTS == 1)
            ck_assert(isnan(got[i]));
        else if (!(fabsf(got[i] - want[i]) <= TOLERANCE_F32 * typical))
            ck_abort_msg("result %zu is %g, not %g", i, got[i], want[i]);
    free(got);
    free(want);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_kernel_is_within_its_tolerance, 0, COUNT_OF(settings));
    tcase_add_test(tests, a_large_batch_neither_overflows_nor_hides_nor_spreads_a_nan);
    tcase_add_loop_test(tests, how_the_work_is_split_changes_bits, 0, FAST_OPERATIONS);
    tcase_add_loop_test(tests, which_thread_finishes_first_changes_nothing, 0, FAST_OPERATIONS);
    tcase_add_loop_test(tests, a_mask_replaces_only_its_own_entries, 0, FAST_ALL + 1);
}
