/* What the sampler means, on rows small enough to work out by hand. */
#include "engine/forward/backend.h"
#include "tests/support/support.h"

enum { VOCAB = 6 };
static const draw plain = {
    .temperature = 1, .top_p = 1, .repetition = 1, .mask = -1, .given = -1, .top_count = -1};

static device *cpu;
static kernel_table *table;

static void open_table(int set)
{
    diag err;
    cpu = cpu_device_new(1);
    kernel_limits limits = {1, 1, 64, 1, 1, 16, .vocab = VOCAB};
    assert_ok(kernel_sets[set]->open(&profiles[0], cpu, &limits, &table, &err));
}

static void close_table(void)
{
    table->close(table);
    device_close(cpu);
}

static draw_result run(const float *logits, draw d, const adjustment *changes, uint32_t mask)
{
    draw_result result = {0};
    logit_args a = {1, logits, &d, changes, &mask, &result};
    table->hash_rows(table, &a);
    table->sample(table, &a);
    table->logprobs(table, &a);
    return result;
}

/* Over evenly spaced random words, each token must take its share of `weights`. */
static void expect_shares(const float *logits, draw d, const double *weights)
{
    enum { DRAWS = 1024 };
    int counts[VOCAB] = {0};
    double total = 0;
    for (uint64_t i = 0; i < DRAWS; i++) {
        d.random = i == DRAWS - 1 ? UINT64_MAX : i << 54;
        counts[run(logits, d, NULL, 0x1e).token]++;
    }
    for (int t = 0; t < VOCAB; t++)
        total += weights[t];
    for (int t = 0; t < VOCAB; t++)
        ck_assert_msg(weights[t] ? fabs(counts[t] - DRAWS * weights[t] / total) <= 2 : !counts[t],
                      "token %d was drawn %d times in %d", t, counts[t], DRAWS);
}

START_TEST(filters_keep_the_tokens_that_they_should_and_ties_go_to_the_lower_id)
{
    open_table(_i);
    float logits[VOCAB];
    const double odds[VOCAB] = {2, 8, 2, 4, 1, 3};
    for (int t = 0; t < VOCAB; t++)
        logits[t] = (float)log(odds[t]);
    draw d = plain;
    expect_shares(logits, d, odds);
    d.mask = 0; /* the generator's least and largest words must not reach a masked end */
    expect_shares(logits, d, (double[]){0, 8, 2, 4, 1, 0});
    d = plain, d.temperature = 0.5f;
    expect_shares(logits, d, (double[]){4, 64, 4, 16, 1, 9});
    d = plain, d.top_k = 4;
    expect_shares(logits, d, (double[]){2, 8, 0, 4, 0, 3});
    d.top_p = 0.7f; /* of the 17 that top-k leaves */
    expect_shares(logits, d, (double[]){0, 8, 0, 4, 0, 0});
    d = plain, d.top_p = 0.8f;
    expect_shares(logits, d, (double[]){2, 8, 0, 4, 0, 3});
    d.top_p = 0;
    expect_shares(logits, d, (double[]){0, 1, 0, 0, 0, 0});
    d = plain, d.min_p = 0.3f;
    expect_shares(logits, d, (double[]){0, 8, 0, 4, 0, 3});
    d = plain, d.temperature = 0;
    expect_shares((float[]){-1, -0.0f, 0.0f, -1, 0, -2}, d, (double[]){0, 1, 0, 0, 0, 0});
    close_table();
}
END_TEST

START_TEST(penalties_follow_the_bias_and_logprobs_ignore_both)
{
    open_table(_i);
    draw d = plain;
    d.temperature = 0, d.repetition = 2, d.frequency = 0.5f, d.presence = 0.25f;
    d.n_adjustments = 1, d.top_count = 2;
    /* (4 + 2) / 2 - 0.5 x 3 - 0.25 = 1.25 */
    adjustment change = {.token = 3, .bias = 2, .count = 3, .repeat = 1};
    ck_assert_int_eq(run((float[]){0, 0, 0, 4, 1.25f, 0}, d, &change, 0).token, 3);
    draw_result r = run((float[]){0, 0, 1.25f, 4, 0, 0}, d, &change, 0);
    ck_assert_int_eq(r.token, 2);
    double log_total = log(4 + exp(1.25) + exp(4));
    ck_assert_float_eq_tol(r.logprob, 1.25 - log_total, 1e-6);
    ck_assert_float_eq_tol(r.top_logprobs[0], 4 - log_total, 1e-6);
    ck_assert(r.rank == 2 && r.top_tokens[0] == 3 && r.top_tokens[1] == 2 && r.margin == 2.75f);
    ck_assert(r.top_logprobs[1] == r.logprob);
    /* A negative logit is multiplied: -1 x 2 loses to -1.5. */
    change = (adjustment){.token = 0, .repeat = 1};
    ck_assert_int_eq(run((float[]){-1, -9, -1.5f, -9, -9, -9}, d, &change, 0).token, 2);
    close_table();
}
END_TEST

START_TEST(an_empty_mask_and_a_non_finite_logit_are_faults_and_zero_has_one_hash)
{
    open_table(_i);
    draw d = plain;
    ck_assert_int_eq(run((float[]){0, 0, 0, 0, 0, -INFINITY}, d, NULL, 0).fault, DRAW_NOT_FINITE);
    uint64_t hash = run((float[VOCAB]){0.0f, 1}, d, NULL, 0).hash;
    ck_assert(run((float[VOCAB]){-0.0f, 1}, d, NULL, 0).hash == hash);
    ck_assert(run((float[VOCAB]){0x1p-149f, 1}, d, NULL, 0).hash != hash);
    d.mask = 0;
    ck_assert_int_eq(run((float[VOCAB]){0}, d, NULL, 0).fault, DRAW_NOTHING_ALLOWED);
    close_table();
}
END_TEST

void add_tests(TCase *tests)
{
    for (int i = 0; i < (int)n_kernel_sets; i++) {
        if (!kernel_set_runs(kernel_sets[i], &(device){.kind = DEVICE_CPU}, &profiles[0]))
            continue;
        tcase_add_loop_test(
            tests, filters_keep_the_tokens_that_they_should_and_ties_go_to_the_lower_id, i, i + 1);
        tcase_add_loop_test(tests, penalties_follow_the_bias_and_logprobs_ignore_both, i, i + 1);
        tcase_add_loop_test(
            tests, an_empty_mask_and_a_non_finite_logit_are_faults_and_zero_has_one_hash, i, i + 1);
    }
}
