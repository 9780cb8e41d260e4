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

/* Those of the tables that are open, which are two at most. */
static backend backends[2];

static kernel_table *open_table(const char *isa, const setting *s, unsigned operations)
{
    diag err;
    backend *b = &backends[backends[0].device != NULL];
    kernel_table *t;
    kernel_limits limits = trial_limits(s->head_dim, s->group, 32);
    ck_assert_ptr_null(b->device);
    assert_ok(
        backend_open(&(backend_options){"cpu", s->profile, isa, s->threads, .fast = operations},
                     s->weights, b, &err));
    assert_ok(backend_open_table(b, &limits, &t, &err));
    return t;
}

static void close_table(kernel_table *t)
{
    backend *b = &backends[backends[0].device != t->device];
    t->close(t);
    backend_close(b);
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
                   s->profile, assert_all_close(t, trial_named(fast_operations[i]), s->weights));
            /* A tensor profile's reference rounds the weights too, which fast mode need not. */
            if (1u << i == FAST_MATMUL && s->weights == DTYPE_BF16 && !t->profile->block)
                assert_all_close(t, trial_named("quantised matmul"), s->weights);
            if (1u << i == FAST_MATMUL)
                assert_all_close(t, trial_named("gate rules"), s->weights);
            if (1u << i == FAST_ATTENTION && s->head_dim < 64)
                assert_all_close(t, trial_named("sinks"), s->weights);
            if (1u << i == FAST_ATTENTION && !t->profile->block) {
                assert_all_close(t, trial_named("gated attention"), s->weights);
                assert_all_close(t, trial_named("both ways"), s->weights);
            }
            close_table(t);
        }
    }
    device_close(cpu);
}
END_TEST

START_TEST(one_table_serves_several_head_shapes_and_scales_in_turn)
{
    diag err;
    kernel_limits limits = limits_for_shapes_in_turn();
    device *cpu = cpu_device_new(3);
    for (size_t set = 1; set < n_kernel_sets; set++) {
        if (!kernel_set_runs(kernel_sets[set], cpu, &profiles[_i]))
            continue;
        kernel_table *t;
        backend b = {
            .device = cpu, .profile = &profiles[_i], .set = kernel_sets[set], .fast = FAST_ALL};
        assert_ok(backend_open_table(&b, &limits, &t, &err));
        assert_serves_shapes_in_turn(t, within_tolerance);
        assert_all_close(t, trial_named("a given scale"), DTYPE_BF16);
        t->close(t);
    }
    device_close(cpu);
}
END_TEST

START_TEST(the_widest_heads_are_within_the_tolerance)
{
    setting widest = {"portable-1", DTYPE_BF16, 2, MAX_HEAD_DIM, 2};
    kernel_table *t = open_table(NULL, &widest, FAST_ATTENTION);
    assert_all_close(t, trial_named("query gains"), DTYPE_BF16);
    close_table(t);
}
END_TEST

/* How many of the trial's cases differ in any bit. Closes both tables. */
static int cases_that_differ(kernel_table *a, kernel_table *b, const char *kernel)
{
    const trial *which = trial_named(kernel);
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

/* SmolLM2-135M's attention output, whose panels are too many for two threads to split k. */
enum { WIDTH = 576, MOST_ROWS = 200 };

static const int32_t batches[] = {1, 2, 3, 4, 64, MOST_ROWS};

/* The first row of x[n_rows][WIDTH] times the weights. */
static void first_row_of_product(unsigned operations, const uint16_t *weights, const float *x,
                                 int32_t n_rows, float *row)
{
    kernel_table *t = threaded_table(2, operations);
    matrix m = {.format.type = DTYPE_BF16, .outputs = WIDTH, .inputs = WIDTH};
    float *operand = mem_new(t->operand_bytes(n_rows, WIDTH), 1), ones[WIDTH];
    float *out = mem_new((size_t)n_rows * WIDTH, sizeof *out);
    for (size_t i = 0; i < WIDTH; i++)
        ones[i] = 1;
    m.packed = aligned_alloc(256, t->packed_bytes(&m));
    memset(m.packed, 0, t->packed_bytes(&m));
    t->pack_weights(t, &(pack_args){&m, 0, 0, WIDTH, {.values = weights}});
    t->norm(t, &(norm_args){n_rows, WIDTH, x, NULL, ones, 1e-6f, .out = operand});
    t->matmul(t, &(matmul_args){&m, n_rows, operand, out, false});
    memcpy(row, out, WIDTH * sizeof *row);
    free(m.packed);
    free(operand);
    free(out);
    close_table(t);
}

/* Their sizes span six powers of ten. */
static const uint16_t *random_weights(rng *random)
{
    static uint16_t weights[WIDTH * WIDTH];
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        weights[i] = bf16_round(ldexpf(rng_signed(random), -rng_between(random, 0, 20)));
    return weights;
}

static bool same_row(const float *a, const float *b)
{
    size_t bytes = WIDTH * sizeof *a;
    return span_equal((span){(const char *)a, bytes}, (span){(const char *)b, bytes});
}

START_TEST(the_batch_chooses_the_order_of_a_sum)
{
    static float x[MOST_ROWS * WIDTH];
    rng random = {1};
    const uint16_t *weights = random_weights(&random);
    for (size_t i = 0; i < COUNT_OF(x); i++)
        x[i] = rng_signed(&random);
    float alone[WIDTH], crowded[WIDTH];
    for (unsigned operations = 0; operations <= FAST_MATMUL; operations++) {
        first_row_of_product(operations, weights, x, 1, alone);
        first_row_of_product(operations, weights, x, batches[_i], crowded);
        ck_assert_int_eq(same_row(alone, crowded), !operations);
    }
}
END_TEST

/* With one input that is not zero, each sum is one product, and no order can change it. */
START_TEST(every_weight_is_used_exactly)
{
    static float x[MOST_ROWS * WIDTH] = {[300] = 1};
    const uint16_t *weights = random_weights(&(rng){2});
    float got[WIDTH], want[WIDTH];
    first_row_of_product(FAST_MATMUL, weights, x, batches[_i], got);
    first_row_of_product(0, weights, x, batches[_i], want);
    ck_assert(want[0] != 0 && same_row(got, want));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_kernel_is_within_its_tolerance, 0, COUNT_OF(settings));
    tcase_add_loop_test(tests, one_table_serves_several_head_shapes_and_scales_in_turn, 0, 2);
    tcase_add_test(tests, the_widest_heads_are_within_the_tolerance);
    /* Whether two or three rows have a lone row's order depends on the width of a vector. */
    tcase_add_loop_test(tests, the_batch_chooses_the_order_of_a_sum, 3, COUNT_OF(batches));
    tcase_add_loop_test(tests, every_weight_is_used_exactly, 0, COUNT_OF(batches));
    tcase_add_loop_test(tests, how_the_work_is_split_changes_bits, 0, FAST_OPERATIONS);
    tcase_add_loop_test(tests, which_thread_finishes_first_changes_nothing, 0, FAST_OPERATIONS);
    tcase_add_loop_test(tests, a_mask_replaces_only_its_own_entries, 0, FAST_ALL + 1);
}
