/* The entries that encoders use, on values that the trials lack: each CPU table against the
 * reference, and the reference against what its entries mean. */
#include "base/random.h"
#include "engine/forward/selftest.h"
#include "kernels_invariant/reference/reference.h"
#include "tests/kernels_invariant/plain_tables.h"
#include "tests/support/support.h"

enum { MOST_VALUES = 4099 };

/* Around 2^exponent, and so subnormal or infinite at the ends, with a few special values. */
static void fill_widely(rng *r, float *x, size_t n, int exponent)
{
    static const float specials[] = {NAN, INFINITY, -INFINITY, 0.0f, -0.0f};
    for (size_t i = 0; i < n; i++)
        x[i] = ldexpf(rng_signed(r), exponent + rng_between(r, -12, 0));
    while (rng_between(r, 0, 3) == 0)
        x[rng_next(r) % n] = specials[rng_next(r) % COUNT_OF(specials)];
}

/* On a CPU, an operand of one row is a plain row, with room after it. */
static float got[2 * MOST_VALUES], want[2 * MOST_VALUES], x[MOST_VALUES];

START_TEST(activations_match_the_reference_over_all_of_binary32)
{
    kernel_table *t = open_plain_table(kernel_sets[_i]),
                 *reference = open_plain_table(&reference_kernels);
    for (uint64_t u = 0; u >> 32 == 0;) {
        for (size_t i = 0; i < MOST_VALUES; i++, u += soaking() ? 1 : 8192)
            x[i] = f32_from_bits((uint32_t)u);
        for (activation f = ACTIVATION_NONE; f <= ACTIVATION_TANH; f++) {
            t->activate(t, &(activate_args){1, MOST_VALUES, f, x, .out = got});
            reference->activate(reference, &(activate_args){1, MOST_VALUES, f, x, .out = want});
            assert_same_values(got, want, MOST_VALUES, x);
        }
    }
    close_plain_table(t);
    close_plain_table(reference);
}
END_TEST

START_TEST(norms_and_means_match_the_reference_at_any_magnitude)
{
    kernel_table *t = open_plain_table(kernel_sets[_i]),
                 *reference = open_plain_table(&reference_kernels);
    rng r = {1};
    for (int i = 0; i < 3000; i++) {
        float weight[100], bias[COUNT_OF(weight)];
        size_t width = 1 + (size_t)i % COUNT_OF(weight);
        row_range rows = {1, rng_between(&r, 1, 9)};
        fill_widely(&r, x, 10 * width, rng_between(&r, -140, 130));
        fill_widely(&r, weight, width, 3);
        fill_widely(&r, bias, width, -9);
        norm_args a = {1,
                       (int32_t)width,
                       x,
                       NULL,
                       weight,
                       i % 7 ? 1e-12f : 0,
                       got,
                       i % 3 ? bias : NULL,
                       .plain = got + MOST_VALUES};
        t->norm(t, &a);
        a.out = NULL;
        a.plain = want;
        reference->norm(reference, &a);
        assert_same_values(got, want, width, x);
        assert_same_values(got + MOST_VALUES, want, width, x);

        t->pool(t, &(pool_args){1, a.width, &rows, x, got});
        reference->pool(reference, &(pool_args){1, a.width, &rows, x, want});
        assert_same_values(got, want, width, x + width);
    }
    close_plain_table(t);
    close_plain_table(reference);
}
END_TEST

/* The bias is added before what `out` held, also where register tiles write `out` themselves. */
START_TEST(many_rows_take_a_bias_and_accumulate_as_the_reference_does)
{
    enum { ROWS = 50, OUTPUTS = 70, INPUTS = 300 };
    static float weights[OUTPUTS * INPUTS], in[ROWS * INPUTS];
    rng r = {2};
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        in[i % COUNT_OF(in)] = x[i % MOST_VALUES] = weights[i] = rng_signed(&r);
    for (dtype type = DTYPE_BF16; type <= DTYPE_F32; type++) {
        void *stored = mem_new(COUNT_OF(weights), dtype_size(type));
        for (size_t i = 0; i < COUNT_OF(weights); i++)
            dtype_store(type, stored, i, weights[i]);
        for (int tuned = 0; tuned <= 1; tuned++) {
            kernel_table *t = open_plain_table(tuned ? kernel_sets[_i] : &reference_kernels);
            matrix m = {.format.type = type, .outputs = OUTPUTS, .inputs = INPUTS, .bias = x};
            m.packed = mem_new(t->packed_bytes(&m), 1);
            void *operand = mem_new(t->operand_bytes(ROWS, INPUTS), 1);
            t->pack_weights(t, &(pack_args){&m, 0, 0, OUTPUTS, {.values = stored}});
            t->activate(t, &(activate_args){ROWS, INPUTS, ACTIVATION_NONE, in, .out = operand});
            float *out = memcpy(tuned ? got : want, x, sizeof x);
            t->matmul(t, &(matmul_args){&m, ROWS, operand, out, .accumulate = true});
            free(operand);
            free(m.packed);
            close_plain_table(t);
        }
        assert_same_values(got, want, MOST_VALUES, x);
        free(stored);
    }
}
END_TEST

/* Squares of the values themselves would lose the variance, which is 2^-40 of them. */
START_TEST(the_centred_norm_takes_the_mean_away_before_it_squares)
{
    kernel_table *t = open_plain_table(&reference_kernels);
    const float in[] = {0x1p20f - 1, 0x1p20f + 1, 5, 5}, weight[] = {2, 3}, bias[] = {0.5f, 7};
    t->norm(t, &(norm_args){2, 2, in, NULL, weight, 1e-12f, .bias = bias, .plain = got});
    assert_same_values(got, (float[]){-1.5f, 10, 0.5f, 7}, 4, in);
    close_plain_table(t);
}
END_TEST

static kernel_table right;

static void embed_afresh(kernel_table *t, const embed_args *a)
{
    embed_args afresh = *a;
    afresh.accumulate = false;
    right.embed(t, &afresh);
}

static void norm_uncentred(kernel_table *t, const norm_args *a)
{
    norm_args wrong = *a;
    wrong.bias = NULL;
    right.norm(t, &wrong);
}

static void activate_without_tanh(kernel_table *t, const activate_args *a)
{
    right.activate(t,
                   &(activate_args){a->n_rows, a->width, a->function % 2, a->in, a->out, a->rule});
}

static void pool_too_few(kernel_table *t, const pool_args *a)
{
    right.pool(t, &(pool_args){a->n_ranges - 1, a->width, a->ranges, a->in, a->out});
}

static void attention_one_way(kernel_table *t, const attention_args *a)
{
    attention_args wrong = *a;
    wrong.both_ways = false;
    right.attention(t, &wrong);
}

static const struct {
    kernel_table entries;
    const char *refusal;
} faults[] = {
    {{.embed = embed_afresh}, "accumulating embed differs"},
    {{.norm = norm_uncentred}, "centred and plain norms differs"},
    {{.activate = activate_without_tanh}, "activate differs"},
    {{.pool = pool_too_few}, "pool differs"},
    {{.attention = attention_one_way}, "attention both ways differs"},
};
static const kernel_table *fault;

static status open_faulty(const profile *p, device *d, const kernel_limits *limits,
                          kernel_table **out, diag *err)
{
    TRY(reference_kernels.open(p, d, limits, out, err));
    kernel_table *t = *out;
    right = *t;
    t->embed = fault->embed ? fault->embed : t->embed;
    t->norm = fault->norm ? fault->norm : t->norm;
    t->activate = fault->activate ? fault->activate : t->activate;
    t->pool = fault->pool ? fault->pool : t->pool;
    t->attention = fault->attention ? fault->attention : t->attention;
    return OK;
}

START_TEST(the_start_up_self_test_refuses_a_wrong_entry_only_for_an_encoder)
{
    diag err;
    fault = &faults[_i].entries;
    backend b = {.device = cpu_device_new(1),
                 .profile = &profiles[0],
                 .set = &(kernel_set){.name = "faulty", .open = open_faulty}};
    selftest_options quick = {.head_dim = 32, .group = 1};
    assert_ok(selftest_run(&b, DTYPE_F32, &quick, &err));
    quick.with = WITH_ENCODER;
    assert_fails(selftest_run(&b, DTYPE_F32, &quick, &err), ERR_CHECK_FAILED, faults[_i].refusal);
    backend_close(&b);
}
END_TEST

void add_tests(TCase *tests)
{
    const device cpu = {.kind = DEVICE_CPU};
    for (int i = 0; i < (int)n_kernel_sets; i++) {
        if (kernel_sets[i] == &reference_kernels ||
            !kernel_set_runs(kernel_sets[i], &cpu, &profiles[0]))
            continue;
        tcase_add_loop_test(tests, activations_match_the_reference_over_all_of_binary32, i, i + 1);
        tcase_add_loop_test(tests, norms_and_means_match_the_reference_at_any_magnitude, i, i + 1);
        tcase_add_loop_test(tests, many_rows_take_a_bias_and_accumulate_as_the_reference_does, i,
                            i + 1);
    }
    tcase_add_test(tests, the_centred_norm_takes_the_mean_away_before_it_squares);
    tcase_add_loop_test(tests, the_start_up_self_test_refuses_a_wrong_entry_only_for_an_encoder, 0,
                        (int)COUNT_OF(faults));
}
