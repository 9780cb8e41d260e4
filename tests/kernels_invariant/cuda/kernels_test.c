/* Every entry of the CUDA table against the reference, bit for bit. */
#include "engine/forward/selftest.h"
#include "tests/kernels_invariant/cuda/shim_table.h"
#include "tests/support/support.h"

static void assert_trial_matches(cuda_table *t, const trial *which, dtype weights)
{
    for (int number = 0; number < which->cases; number++)
        ck_assert_msg(case_matches(&t->base, which, number, weights), "%s: %s, case %d",
                      t->base.profile->name, which->kernel, number);
}

static const struct {
    const char *profile;
    int capability;
    dtype weights;
} arithmetics[] = {
    {"hopper-1", 90, DTYPE_BF16},  {"portable-1", 90, DTYPE_BF16}, {"ampere-1", 80, DTYPE_BF16},
    {"portable-1", 80, DTYPE_F16}, {"portable-1", 86, DTYPE_F32},
};

START_TEST(every_entry_matches_the_reference)
{
    cuda_table *t =
        open_table(arithmetics[_i].capability, arithmetics[_i].profile, trial_limits(64, 3, 2501));
    /* What does not depend on the weights' type is tried with bf16 alone. */
    for (const trial *which = trials; which < trials + n_trials; which++)
        if (!(which->shaped || which->quantised || which->with == WITH_DELTA_NET) ||
            arithmetics[_i].weights == DTYPE_BF16)
            assert_trial_matches(t, which, arithmetics[_i].weights);
    close_with_device(t);
}
END_TEST

static const struct {
    const char *profile;
    int capability, head_dim, group;
} heads[] = {
    {"hopper-1", 120, 128, 7}, /* Qwen2.5-7B's, in the least shared memory */
    {"ampere-1", 86, 128, 1},  {"hopper-1", 100, 64, 11}, /* more than one decode block takes */
    {"portable-1", 90, 6, 5},  {"portable-1", 90, 80, 2}, {"portable-1", 90, 256, 1},
};

START_TEST(attention_matches_at_each_head_size_and_group)
{
    cuda_table *t = open_table(heads[_i].capability, heads[_i].profile,
                               trial_limits(heads[_i].head_dim, heads[_i].group, 32));
    assert_trial_matches(t, trial_named("attention"), DTYPE_BF16);
    close_with_device(t);
}
END_TEST

/* Qwen3.6's, in the least shared memory, and a size that only portable-1 takes. */
static const struct {
    const char *profile;
    int capability, head_dim, group;
    int cases[3];
} gated_heads[] = {
    {"hopper-1", 120, 256, 6, {0, 1, 2}},
    {"ampere-1", 86, 256, 1, {3, 4, 5}},
    {"ampere-1", 80, 128, 2, {0, 1, 2}},
    {"portable-1", 90, 42, 2, {0, 1, 3}},
};

START_TEST(gated_attention_with_partial_rope_matches_at_each_head_size)
{
    cuda_table *t = open_table(gated_heads[_i].capability, gated_heads[_i].profile,
                               trial_limits(gated_heads[_i].head_dim, gated_heads[_i].group, 32));
    const trial *which = trial_named("gated");
    if (soaking())
        assert_trial_matches(t, which, DTYPE_BF16);
    for (int i = 0; i < 3; i++)
        ck_assert_msg(case_matches(&t->base, which, gated_heads[_i].cases[i], DTYPE_BF16),
                      "case %d", gated_heads[_i].cases[i]);
    close_with_device(t);
}
END_TEST

START_TEST(one_table_serves_several_head_shapes_in_turn)
{
    cuda_table *t = open_table(arithmetics[_i].capability, arithmetics[_i].profile,
                               limits_for_shapes_in_turn());
    assert_serves_shapes_in_turn(&t->base, same_transcript);
    close_with_device(t);
}
END_TEST

/* A decode block then takes several segments, each sequence has a launch of its own, and weights
 * are packed in pieces that end inside a row. */
START_TEST(a_cramped_gpu_gives_the_same_bits)
{
    cuda_table *t = open_table(90, "hopper-1", trial_limits(_i ? 256 : 64, 1, 32));
    t->gpu->multiprocessors = 1;
    t->scratch_bytes = partials_bytes(&t->base.limits);
    assert_trial_matches(t, trial_named(_i ? "gated" : "attention"), DTYPE_BF16);
    ck_assert(case_matches(&t->base, trial_named("matmul"), 1, DTYPE_BF16));
    close_with_device(t);
}
END_TEST

START_TEST(portable_products_add_their_chunks_in_order)
{
    cuda_table *t = open_table(80, "portable-1", small_limits);
    for (int32_t inputs = 1023; inputs < 3600; inputs += inputs < 1025 ? 1 : 641)
        ck_assert_msg(long_product_matches(&t->base, inputs), "%d inputs", inputs);
    close_with_device(t);
}
END_TEST

/* The hash's short tails; a last part with fewer tokens than there are alternatives; and more tiles
 * than a warp has lanes. */
static const int32_t vocabularies[] = {32, 1024, 1031, 2 * ROW_PART + 3, 34001};

START_TEST(logits_match_at_each_vocabulary_size)
{
    int32_t vocab = vocabularies[_i] > 30000 && soaking() ? 152064 : vocabularies[_i];
    shim.memory = 512 << 20; /* the largest vocabulary's scratch alone is 301 MiB */
    cuda_table *t = open_table(90, "portable-1", trial_limits(64, 1, vocab));
    assert_trial_matches(t, trial_named("logprobs"), DTYPE_BF16);
    close_with_device(t);
}
END_TEST

START_TEST(the_self_test_catches_a_faulty_gpu_under_portable_1_too)
{
    diag err;
    backend b;
    assert_ok(backend_open(&(backend_options){.arithmetic = "portable-1"}, DTYPE_BF16, &b, &err));
    ck_assert_ptr_eq(b.set, &cuda_kernels);
    assert_ok(selftest_run(&b, DTYPE_BF16, &(selftest_options){0}, &err));
    shim.fault = "shuffle";
    assert_fails(selftest_run(&b, DTYPE_BF16, &(selftest_options){0}, &err), ERR_CHECK_FAILED,
                 "differs from the reference");
    backend_close(&b);
}
END_TEST

void add_tests(TCase *tests)
{
    /* The first two have both layouts of memory. */
    tcase_add_loop_test(tests, every_entry_matches_the_reference, 0,
                        sanitized() ? 2 : COUNT_OF(arithmetics));
    tcase_add_loop_test(tests, attention_matches_at_each_head_size_and_group, 0, COUNT_OF(heads));
    tcase_add_loop_test(tests, gated_attention_with_partial_rope_matches_at_each_head_size, 0,
                        COUNT_OF(gated_heads));
    tcase_add_loop_test(tests, one_table_serves_several_head_shapes_in_turn, 0, 3);
    tcase_add_loop_test(tests, a_cramped_gpu_gives_the_same_bits, 0, 2);
    tcase_add_test(tests, portable_products_add_their_chunks_in_order);
    tcase_add_loop_test(tests, logits_match_at_each_vocabulary_size, 0, COUNT_OF(vocabularies));
    tcase_add_test(tests, the_self_test_catches_a_faulty_gpu_under_portable_1_too);
}
