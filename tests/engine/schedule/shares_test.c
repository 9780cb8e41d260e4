/* One model on several devices. The property tests draw counts too; these are the corners. */
#include <stdio.h>

#include "tests/engine/schedule/split.h"

START_TEST(sizes_that_nothing_divides_give_the_bits_of_one_device)
{
    int variant = _i % TINY_VARIANTS, turn = _i + _i / TINY_VARIANTS;
    int n = 2 + turn % (MAX_SHARES - 1), format = (turn + _i / (7 * TINY_VARIANTS)) % SPLIT_FORMATS;
    char label[64];
    snprintf(label, sizeof label, "variant %d in format %d, on %d", variant, format, n);
    tiny *m = awkward_model(variant, format, _i % 2 ? 10 : 16, n);
    const profile *p = &profiles[turn % 11 == 2 ? 1 : turn % 11 == 9 ? 2 : 0];
    const char *isa = _i % 5 == 4 ? "reference" : NULL;
    expect_bits_of_one(m, (backend_options){"cpu", p->name, isa, 2, .shares = n},
                       (_i + _i / TINY_VARIANTS) % 3 != 0, label);
    tiny_free(m);
}
END_TEST

START_TEST(every_head_and_column_has_exactly_one_share)
{
    for (int32_t n = 1; n <= MAX_SHARES; n++)
        for (int32_t size = n; size < 20000; size += 1 + size / 50) {
            int32_t columns = 0;
            for (int32_t i = 0; i < n; i++) {
                row_range own = share_of_columns((model_share){i, n}, size);
                if (own.first != columns || own.n < 1)
                    ck_abort_msg("share %d of %d, of %d columns", i, n, size);
                columns += own.n;
            }
            ck_assert_int_eq(columns, size);
        }
    for (int32_t n = 1; n <= MAX_SHARES; n++)
        for (int32_t groups = 1; groups <= 12; groups++)
            for (int32_t each = CEIL_DIV(n, groups); each <= 9; each++) {
                int32_t heads = 0;
                for (int32_t i = 0; i < n; i++) {
                    head_share own = share_of_heads((model_share){i, n}, groups * each, groups);
                    ck_assert(own.heads.first == heads && own.heads.n > 0);
                    heads += own.heads.n;
                    ck_assert(own.heads.n % own.groups.n == 0 &&
                              own.groups.first == own.heads.first / each &&
                              own.groups.first + own.groups.n - 1 == (heads - 1) / each);
                }
                ck_assert_int_eq(heads, groups * each);
            }
}
END_TEST

START_TEST(too_many_devices_are_refused_with_the_counts_that_work)
{
    static const char *const words[] = {
        "among 6 devices, since its attention heads number 5; use 1 to 5",
        "its value heads in a recurrent block number 1; use 1",
        "its experts in a block number 3; use 1 to 3"};
    tiny *m = tiny_new(TINY_EXPERTS);
    tiny_allow_shares(m, 6);
    for (block_spec *b = m->arch.kinds.at; b < m->arch.kinds.at + m->arch.kinds.n; b++)
        if (_i == 0 && b->type == BLOCK_ATTENTION)
            b->attention.heads = 5;
        else if (_i == 1 && b->type == BLOCK_DELTA_NET)
            b->delta.value_heads = 1;
        else if (_i == 2 && b->type == BLOCK_EXPERTS)
            b->experts.count = 3;
    diag err;
    engine *e;
    engine_config config = {.backend = {"cpu", .threads = 1, .shares = 6}};
    assert_fails(engine_open(&m->arch, &m->weights, m->vocab, &config, &e, &err), ERR_BAD_INPUT,
                 words[_i]);
    tiny_free(m);
}
END_TEST

static int streams;

typedef struct {
    weight_sink *sink;
    void *context;
} relay;

static status spoil_last_value(void *context, const weight_piece *piece, diag *err)
{
    const relay *to = context;
    const tensor *t = piece->tensor;
    if (strcmp(t->name, "attention.v") == 0 && t->block == 2)
        ((uint16_t *)piece->rows.values)[t->rows * t->columns - 1] = 0x7fc0;
    return to->sink(to->context, piece, err);
}

static status stream_spoiled(void *self, const tensor_list *a, weight_sink *sink, void *context,
                             diag *err)
{
    streams++;
    return random_weights(self).stream(self, a, spoil_last_value, &(relay){sink, context}, err);
}

/* In the last attention, whose first rows no other share hears of. */
START_TEST(a_nan_in_the_last_shares_head_fails_the_job_as_on_one_device)
{
    tiny *m = awkward_model(0, 0, 16, 3);
    m->weights.stream = stream_spoiled;
    job j = tiny_job(m, &(rng){1}, 20, 2);
    for (int n = 1; n <= 3; n++) {
        streams = 0;
        engine *e = tiny_engine(m, (engine_config){.backend = {.shares = n}, .prefill_chunk = 8});
        outcome got = run_one(e, (submission){.job = &j});
        ck_assert_ptr_nonnull(strstr(got.error.message, "query, key or value at position 0"));
        ck_assert_int_eq(streams, 1);
        outcome_free(&got);
        engine_close(e);
    }
    job_free(&j);
    tiny_free(m);
}
END_TEST

START_TEST(a_sweep_uses_the_first_device_alone)
{
    tiny *m = awkward_model(TINY_EXPERTS, 1, 16, 3);
    job j = tiny_job(m, &(rng){1}, 20, 6);
    engine *split = tiny_engine(m, (engine_config){.backend = {.shares = 3}});
    engine *swept =
        tiny_engine(m, (engine_config){.backend = {.shares = 3}, .max_memory = SIZE_MAX});
    outcome want = run_one(split, (submission){.job = &j});
    outcome got = run_one(swept, (submission){.job = &j, .proposed = &want});
    expect_same_outcome(&got, &want, "block by block");
    engine_stats stats = engine_get_stats(swept);
    ck_assert(stats.sweeps == 1 && !stats.gathers);
    outcome_free(&got);
    outcome_free(&want);
    engine_close(split);
    engine_close(swept);
    job_free(&j);
    tiny_free(m);
}
END_TEST

void add_tests(TCase *tests)
{
    int turns = soaking() ? (MAX_SHARES - 1) * SPLIT_FORMATS : 1;
    tcase_add_loop_test(tests, sizes_that_nothing_divides_give_the_bits_of_one_device, 0,
                        turns * TINY_VARIANTS);
    tcase_add_test(tests, every_head_and_column_has_exactly_one_share);
    tcase_add_loop_test(tests, too_many_devices_are_refused_with_the_counts_that_work, 0, 3);
    tcase_add_test(tests, a_nan_in_the_last_shares_head_fails_the_job_as_on_one_device);
    tcase_add_test(tests, a_sweep_uses_the_first_device_alone);
}
