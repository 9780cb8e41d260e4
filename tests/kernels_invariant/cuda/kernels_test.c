/* Every entry of the CUDA table against the reference, bit for bit. */
#include "engine/forward/selftest.h"
#include "engine/forward/trials/rig.h"
#include "kernels_fast/fast.h"
#include "kernels_invariant/math/layer.h"
#include "tests/kernels_invariant/cuda/shim_table.h"
#include "tests/support/support.h"

static void assert_trial_matches(cuda_table *t, const trial *which, dtype weights)
{
    /* These vary a trial that is tried in full, and other tests have more of them. */
    bool quick = which->with & (WITH_GATE_RULES | WITH_SINKS | WITH_HEAD_GAINS) && !soaking();
    for (int number = 0; number < (quick ? which->quick_cases : which->cases); number++)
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

/* Qwen3.6's and Gemma 4's, in the least shared memory; gpt-oss's; and sizes that only portable-1
 * takes. Wide heads are slow here, so a soak alone takes every case. */
static const struct {
    const char *trial, *profile;
    int capability, head_dim, group;
    unsigned cases; /* a bit for each */
} rarer_heads[] = {
    {"gated", "hopper-1", 120, 256, 6, 0x07},     {"gated", "ampere-1", 86, 256, 1, 0x38},
    {"gated", "ampere-1", 80, 128, 2, 0x07},      {"gated", "portable-1", 90, 42, 2, 0x0b},
    {"normed v", "hopper-1", 120, 512, 8, 0x01},  {"normed v", "ampere-1", 86, 512, 1, 0x02},
    {"normed v", "portable-1", 90, 512, 1, 0x01}, {"sinks", "hopper-1", 90, 64, 8, 0x03},
    {"sinks", "ampere-1", 80, 512, 1, 0x01},      {"sinks", "portable-1", 90, 258, 1, 0x01},
};

START_TEST(gates_partial_rope_normed_values_and_sinks_match_at_each_head_size)
{
    cuda_table *t = open_table(rarer_heads[_i].capability, rarer_heads[_i].profile,
                               trial_limits(rarer_heads[_i].head_dim, rarer_heads[_i].group, 32));
    const trial *which = trial_named(rarer_heads[_i].trial);
    for (int number = 0; number < which->cases; number++)
        if (soaking() || rarer_heads[_i].cases >> number & 1)
            ck_assert_msg(case_matches(&t->base, which, number, DTYPE_BF16), "%s, case %d",
                          which->kernel, number);
    close_with_device(t);
}
END_TEST

enum { FAR_PAGES = 1 << 13 };
static int32_t skipped_pages;

/* Three rows decode and two are a prompt's, in a window that crosses a segment's edge. Each page
 * before it has a number that the shim refuses to read. */
static void try_far_window(trial_rig *r, int number)
{
    (void)number;
    enum { WINDOW = 70, ROWS = 5, HELD = 3 };
    static int32_t pages[FAR_PAGES + SEGMENT_PAGES + 1];
    int32_t first = (skipped_pages + SEGMENT_PAGES) * PAGE_TOKENS;
    for (int32_t i = 0, held = 0; i <= first / PAGE_TOKENS; i++)
        pages[i] = i < first_key(first, WINDOW) / PAGE_TOKENS ? INT32_MAX : held++;
    row_span spans[] = {
        {0, 1, first, 0}, {1, 1, first + 5, 0}, {2, 1, first + 63, 0}, {3, 2, first + 4, 0}};
    size_t page_bytes = r->t->kv_layer_bytes(r->t, r->shape);
    uint16_t *cached = mem_new(HELD, page_bytes);
    for (size_t i = 0; i < HELD * page_bytes / 2; i++) /* ordinary in f16 and in bf16 */
        cached[i] = 0x3e00 | (rng_next(&r->random) & 0x81ff);
    int32_t columns = r->shape.heads * r->shape.head_dim;
    attention_args a = {{ROWS, COUNT_OF(spans), 3, .spans = rig_upload(r, spans, sizeof spans)},
                        .window = WINDOW,
                        .shape = r->shape};
    a.rows.pages = rig_upload(r, pages, sizeof pages);
    a.qkv = random_input(r, NULL, BY_ROW, ROWS, 3 * columns, 1);
    a.cache = (kv_layer){rig_upload(r, cached, HELD * page_bytes), page_bytes};
    a.out = rig_blank(r, r->t->operand_bytes(ROWS, columns));
    free(cached);
    diag err;
    assert_ok(device_finish(r->t->device, &err));
    long before = shim_seen.kernels;
    r->t->attention(r->t, &a);
    assert_ok(device_finish(r->t->device, &err));
    ck_assert_int_le(shim_seen.kernels - before, 3);
    record_operand(r, a.out, ROWS, columns);
}

/* The scratch memory holds the partials of only one whole context, but of many windows. */
START_TEST(what_lies_before_a_window_is_not_read_and_takes_no_room)
{
    diag err;
    kernel_limits limits = trial_limits(64, 1, 32);
    limits.max_positions = 2 * FAR_PAGES * PAGE_TOKENS;
    kernel_table *t = &open_table(90, _i ? "hopper-1" : "portable-1", limits)->base;
    if (_i == 2)
        assert_ok(cuda_fast_set.take_over(FAST_ATTENTION, &t, &err));
    cuda_table *own = (cuda_table *)t;
    size_t room = own->scratch_bytes;
    own->scratch_bytes = MIN(room, partials_bytes(&limits));
    skipped_pages = 0;
    buf near = transcript_of(t, &(trial){.run = try_far_window}, 0, DTYPE_BF16);
    skipped_pages = FAR_PAGES;
    buf far = transcript_of(t, &(trial){.run = try_far_window}, 0, DTYPE_BF16);
    ck_assert(span_equal(buf_span(&near), buf_span(&far)));
    buf_free(&near);
    buf_free(&far);
    own->scratch_bytes = room;
    close_with_device(own);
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
    /* The first two have both layouts of memory, and tools/test --full runs them under the
     * sanitizers. */
    tcase_add_loop_test(tests, every_entry_matches_the_reference, brief() || soaking() ? 0 : 2,
                        brief() ? 2 : COUNT_OF(arithmetics));
    tcase_add_loop_test(tests, attention_matches_at_each_head_size_and_group, 0, COUNT_OF(heads));
    tcase_add_loop_test(tests, gates_partial_rope_normed_values_and_sinks_match_at_each_head_size,
                        0, COUNT_OF(rarer_heads));
    tcase_add_loop_test(tests, what_lies_before_a_window_is_not_read_and_takes_no_room, 0, 3);
    tcase_add_loop_test(tests, one_table_serves_several_head_shapes_in_turn, 0, 3);
    tcase_add_loop_test(tests, a_cramped_gpu_gives_the_same_bits, 0, 2);
    tcase_add_test(tests, portable_products_add_their_chunks_in_order);
    tcase_add_loop_test(tests, logits_match_at_each_vocabulary_size, 0, COUNT_OF(vocabularies));
    tcase_add_test(tests, the_self_test_catches_a_faulty_gpu_under_portable_1_too);
}
