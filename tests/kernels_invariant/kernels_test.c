#include <stdio.h>

#include "base/mem.h"
#include "base/random.h"
#include "engine/forward/selftest.h"
#include "kernels_invariant/math/bits.h"
#include "kernels_invariant/reference/entries.h"
#include "kernels_invariant/reference/reference.h"
#include "tests/kernels_invariant/trial_runs.h"
#include "tests/support/support.h"

static bool runs_here(const kernel_set *set)
{
    device cpu = {.kind = DEVICE_CPU};
    return kernel_set_runs(set, &cpu, &profiles[0]);
}

START_TEST(every_kernel_matches_the_reference_bit_for_bit)
{
    diag err;
    /* The tensor profiles share their code. */
    for (size_t p = 0; p < (brief() ? 2 : n_profiles); p++)
        for (dtype type = DTYPE_BF16; type <= (profiles[p].block ? DTYPE_BF16 : DTYPE_F32);
             type++) {
            backend b = {.device = cpu_device_new(1 + (int)(p + type) % 3),
                         .profile = &profiles[p],
                         .set = kernel_sets[_i]};
            selftest_options all = {
                .quantised = type == DTYPE_BF16, .with = WITH_ALL, .thorough = true};
            assert_ok(selftest_run(&b, type, &all, &err));
            backend_close(&b);
        }
}
END_TEST

static matrix random_matrix(kernel_table *t, rng *r, matrix m)
{
    size_t values = (size_t)m.outputs * (size_t)m.inputs;
    void *rows = mem_new(values, dtype_size(m.format.type));
    m.packed = mem_new(t->packed_bytes(&m), 1);
    for (int32_t part = 0; part <= m.gated; part++) {
        for (size_t i = 0; i < values; i++)
            dtype_store(m.format.type, rows, i, rng_signed(r));
        t->pack_weights(t, &(pack_args){&m, part, 0, m.outputs, {.values = rows}});
    }
    free(rows);
    return m;
}

/* A gated matrix writes an operand, which only another matmul can read. */
static void project(kernel_table *t, const matrix *m, const matrix *down, norm_args rows, float *y)
{
    rows.out = mem_new(t->operand_bytes(rows.n_rows, m->inputs), 1);
    void *hidden = mem_new(t->operand_bytes(rows.n_rows, m->outputs), 1);
    t->norm(t, &rows);
    t->matmul(t, &(matmul_args){m, rows.n_rows, rows.out, m->gated ? hidden : y, false});
    if (m->gated)
        t->matmul(t, &(matmul_args){down, rows.n_rows, hidden, y, false});
    free(hidden);
    free(rows.out);
}

/* Large enough for several panels to share a task, which no case of the self-test is. */
START_TEST(a_wide_batch_gives_each_row_the_bits_that_it_has_alone)
{
    enum { ROWS = 71, WIDE = 1030, TALL = 3112, DOWN = 64 };
    diag err;
    rng r = {1};
    device *d = cpu_device_new(1);
    kernel_table *t;
    assert_ok(kernel_sets[_i]->open(
        &profiles[0], d, &(kernel_limits){ROWS, 1, 64, 1, 1, 16, .vocab = 32}, &t, &err));
    static float x[ROWS * WIDE], together[ROWS * TALL], alone[TALL];
    for (size_t i = 0; i < COUNT_OF(x); i++)
        x[i] = rng_signed(&r);
    for (dtype type = DTYPE_BF16; type <= DTYPE_F32; type++)
        for (int gated = 0; gated <= 1; gated++) {
            int32_t tall = gated ? TALL / 2 : TALL;
            size_t width = gated ? DOWN : TALL;
            matrix m = random_matrix(
                t, &r,
                (matrix){.format.type = type, .outputs = tall, .inputs = WIDE, .gated = gated});
            matrix down = random_matrix(
                t, &r, (matrix){.format.type = type, .outputs = DOWN, .inputs = tall});
            norm_args rows = {.n_rows = ROWS, .width = WIDE, .in = x, .weight = x};
            project(t, &m, &down, rows, together);
            rows.n_rows = 1;
            for (size_t row = 0; row < ROWS; row += 5) {
                rows.in = x + row * WIDE;
                project(t, &m, &down, rows, alone);
                ck_assert(isnormal(alone[width - 1]));
                ck_assert_mem_eq(alone, together + row * width, width * sizeof *alone);
            }
            free(m.packed);
            free(down.packed);
        }
    t->close(t);
    device_close(d);
}
END_TEST

START_TEST(one_table_serves_several_head_shapes_in_turn)
{
    diag err;
    kernel_limits limits = limits_for_shapes_in_turn();
    device *d = cpu_device_new(3);
    for (size_t p = 0; p < n_profiles; p++) {
        kernel_table *t;
        assert_ok(kernel_sets[_i]->open(&profiles[p], d, &limits, &t, &err));
        assert_serves_shapes_in_turn(t, same_transcript);
        t->close(t);
    }
    device_close(d);
}
END_TEST

/* (1 + 2^-12)^2 rounds to 1 + 2^-11, and a fused sum would keep the 2^-24 that it loses. */
START_TEST(scale_rounds_twice_and_keeps_subnormals)
{
    diag err;
    kernel_table *t;
    kernel_limits limits = trial_limits(64, 1, 32);
    device *d = cpu_device_new(1);
    assert_ok(kernel_sets[_i]->open(&profiles[0], d, &limits, &t, &err));
    float in[] = {0x1.001p0f, 0x1p-130f}, out[] = {-1, 0, 7};
    t->scale(t, &(scale_args){1, 2, in, out, 0x1.001p0f, .accumulate = true});
    ck_assert(out[0] == 0x1p-11f && out[1] == 0x1.001p-130f && out[2] == 7);
    t->close(t);
    device_close(d);
}
END_TEST

/* What a faulty table has in place of the reference's entries. */
static kernel_table faults;

static status open_faulty(const profile *p, device *d, const kernel_limits *limits,
                          kernel_table **out, diag *err)
{
    TRY(reference_kernels.open(p, d, limits, out, err));
    (*out)->attention = faults.attention ? faults.attention : reference_attention;
    (*out)->sample = faults.sample ? faults.sample : reference_sample;
    return OK;
}

static void assert_refused_at_start_up(const profile *p, kernel_table entries, const char *words)
{
    diag err;
    faults = entries;
    backend b = {.device = cpu_device_new(1),
                 .profile = p,
                 .set = &(kernel_set){.name = "faulty", .open = open_faulty}};
    assert_fails(
        selftest_run(&b, DTYPE_BF16, &(selftest_options){.head_dim = 64, .group = 2}, &err),
        ERR_CHECK_FAILED, words);
    backend_close(&b);
}

static void attention_one_key_short(kernel_table *t, const attention_args *a)
{
    attention_args wrong = *a;
    wrong.window -= wrong.window > 1;
    reference_attention(t, &wrong);
}

START_TEST(the_start_up_self_test_names_a_kernel_that_differs)
{
    assert_refused_at_start_up(&profiles[_i], (kernel_table){.attention = attention_one_key_short},
                               "attention differs");
}
END_TEST

static void attention_without_its_scale(kernel_table *t, const attention_args *a)
{
    attention_args wrong = *a;
    wrong.scale = 0;
    reference_attention(t, &wrong);
}

START_TEST(the_start_up_self_test_refuses_attention_that_ignores_its_scale)
{
    assert_refused_at_start_up(&profiles[0],
                               (kernel_table){.attention = attention_without_its_scale},
                               "attention with a given scale differs");
}
END_TEST

static const size_t sampling_settings[] = {
    offsetof(draw, temperature), offsetof(draw, top_k), offsetof(draw, top_p),
    offsetof(draw, min_p),       offsetof(draw, mask),  offsetof(draw, n_adjustments)};
static size_t ignored_setting;

static void sample_without_a_setting(kernel_table *t, const logit_args *a)
{
    const draw neutral = {.temperature = 1, .top_p = 1, .mask = -1};
    draw *draws = mem_copy(a->draws, (size_t)a->n_rows * sizeof *draws);
    for (int32_t row = 0; row < a->n_rows; row++)
        memcpy((char *)&draws[row] + ignored_setting, (const char *)&neutral + ignored_setting, 4);
    logit_args changed = *a;
    changed.draws = draws;
    reference_sample(t, &changed);
    free(draws);
}

START_TEST(the_start_up_self_test_refuses_a_sampler_that_ignores_any_one_setting)
{
    ignored_setting = sampling_settings[_i];
    assert_refused_at_start_up(&profiles[0], (kernel_table){.sample = sample_without_a_setting},
                               "sample differs");
}
END_TEST

void add_tests(TCase *tests)
{
    for (int i = 0; i < (int)n_kernel_sets; i++) {
        if (kernel_sets[i]->device != DEVICE_CPU)
            continue;
        if (!runs_here(kernel_sets[i])) {
            printf("skipped: the %s kernels, which this CPU cannot run\n", kernel_sets[i]->name);
            continue;
        }
        tcase_add_loop_test(tests, one_table_serves_several_head_shapes_in_turn, i, i + 1);
        tcase_add_loop_test(tests, scale_rounds_twice_and_keeps_subnormals, i, i + 1);
        if (kernel_sets[i] == &reference_kernels)
            continue;
        tcase_add_loop_test(tests, every_kernel_matches_the_reference_bit_for_bit, i, i + 1);
        tcase_add_loop_test(tests, a_wide_batch_gives_each_row_the_bits_that_it_has_alone, i,
                            i + 1);
    }
    fflush(stdout);
    tcase_add_test(tests, the_start_up_self_test_refuses_attention_that_ignores_its_scale);
    tcase_add_loop_test(tests, the_start_up_self_test_names_a_kernel_that_differs, 0,
                        (int)n_profiles);
    tcase_add_loop_test(tests,
                        the_start_up_self_test_refuses_a_sampler_that_ignores_any_one_setting, 0,
                        (int)COUNT_OF(sampling_settings));
}
