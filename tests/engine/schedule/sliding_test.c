/* Sliding blocks in the scheduler: the pages that they give up, and the windows that stay for other
 * prompts. Every answer is held against that of a sweep, which keeps all its pages. */
#include "tests/engine/schedule/tiny.h"

enum { WINDOW = 130, CHUNK = 64 };

static tiny *model;
static engine *keeper;
static rng generator;

/* One layer slides, and the other too if `all`. */
static void open_model(bool all)
{
    model = tiny_new(2);
    arch plain = model->arch;
    model->arch.kinds.n = model->arch.blocks.n = 0;
    model->arch.max_positions = 4096;
    for (int i = 0; i < 4; i++) {
        block_spec b = *arch_first(&plain, i % 2 ? BLOCK_MLP : BLOCK_ATTENTION);
        if (i == 0 || (i == 2 && all))
            b.attention.window = i ? WINDOW - 70 : WINDOW;
        diag err;
        assert_ok(arch_add(&model->arch, &b, &err));
    }
    keeper = tiny_engine(model, (engine_config){.max_memory = SIZE_MAX});
    generator = (rng){11};
}

static void close_model(void)
{
    engine_close(keeper);
    tiny_free(model);
}

/* Frees `got`, and returns the tokens that came from the cache. */
static size_t check(const job *j, outcome *got)
{
    ck_assert_int_eq(got->error.code, OK);
    outcome want = run_one(keeper, (submission){.job = j, .proposed = got});
    expect_same_outcome(got, &want, "with sliding pages");
    size_t cached = got->cached_tokens;
    outcome_free(got);
    outcome_free(&want);
    return cached;
}

/* Frees the jobs too. */
static void check_all(job *jobs, outcome *got, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        check(&jobs[i], &got[i]);
        job_free(&jobs[i]);
    }
}

static size_t run_checked(engine *e, const job *j)
{
    outcome got = run_one(e, (submission){.job = j});
    return check(j, &got);
}

static size_t cached_of(engine *e, job j)
{
    size_t cached = run_checked(e, &j);
    job_free(&j);
    return cached;
}

static engine_stats stats_after(int32_t prompt_tokens, int32_t max_tokens)
{
    engine *e = tiny_engine(model, (engine_config){.prefill_chunk = CHUNK});
    cached_of(e, job_after(model, &generator, NULL, 0, prompt_tokens, max_tokens));
    engine_stats stats = engine_get_stats(e);
    engine_close(e);
    return stats;
}

START_TEST(a_long_answer_touches_no_more_sliding_pages_than_a_short_one)
{
    open_model(_i);
    engine_stats twice = stats_after(10, 2 * WINDOW), tenfold = stats_after(10, 10 * WINDOW);
    ck_assert_uint_eq(tenfold.sliding_touched, twice.sliding_touched);
    ck_assert_uint_eq(tenfold.page_bytes == 0, _i);
    ck_assert_uint_eq(tenfold.peak_kv_bytes == twice.peak_kv_bytes, _i);
    close_model();
}
END_TEST

START_TEST(a_long_prompt_touches_no_more_sliding_pages_than_a_short_one)
{
    open_model(false);
    engine_stats shorter = stats_after(8 * PAGE_TOKENS, 1),
                 longer = stats_after(40 * PAGE_TOKENS, 1);
    ck_assert_uint_eq(longer.sliding_touched, shorter.sliding_touched);
    close_model();
}
END_TEST

START_TEST(a_prompt_starts_where_a_window_was_kept)
{
    open_model(_i);
    engine *e = tiny_engine(model, (engine_config){.prefill_chunk = CHUNK});
    job first = job_after(model, &generator, NULL, 0, 1500, 400);
    first.prompts.at[0].at[299] = first.prompts.at[0].at[1490] = TINY_EOS;
    ck_assert_uint_eq(run_checked(e, &first), 0);
    ck_assert_uint_eq(run_checked(e, &first), 1499);
    /* Near the tail, and after the system's message. */
    ck_assert_uint_eq(cached_of(e, job_after(model, &generator, &first, 1250, 1300, 2)), 1250);
    ck_assert_uint_eq(cached_of(e, job_after(model, &generator, &first, 300, 350, 2)), 300);
    /* The second to leave it here finds the window that the first computed again. */
    ck_assert_uint_eq(cached_of(e, job_after(model, &generator, &first, 700, 1400, 2)),
                      5 * PAGE_TOKENS);
    ck_assert_uint_eq(cached_of(e, job_after(model, &generator, &first, 700, 720, 2)), 700);
    engine_close(e);
    job_free(&first);
    close_model();
}
END_TEST

START_TEST(a_next_turn_goes_on_from_the_answers_end)
{
    open_model(false);
    engine *e = tiny_engine(model, (engine_config){0});
    job j = job_after(model, &generator, NULL, 0, 50, 600);
    outcome got = run_one(e, (submission){.job = &j});
    job next = job_after(model, &generator, NULL, 0, 680, 3);
    memcpy(next.prompts.at[0].at, j.prompts.at[0].at, 50 * sizeof(int32_t));
    memcpy(next.prompts.at[0].at + 50, got.choices.at[0].rows.tokens.at, 600 * sizeof(int32_t));
    ck_assert_uint_eq(cached_of(e, next), 649);
    outcome_free(&got);
    engine_close(e);
    job_free(&j);
    close_model();
}
END_TEST

/* Memory has room for few windows, and for ordinary pages in plenty. */
START_TEST(sequences_take_turns_when_sliding_pages_run_out)
{
    enum { JOBS = 10 };
    open_model(_i % 2);
    engine_config config = {.max_batch = JOBS,
                            .prefill_chunk = _i % 3 ? 40 : 200,
                            .speculate = _i % 4,
                            .look_ahead = _i / 2 % 2 ? LOOK_AHEAD_ON : LOOK_AHEAD_OFF,
                            .others_share = 1};
    job jobs[JOBS];
    submission batch[JOBS];
    outcome got[JOBS];
    for (size_t i = 0; i < JOBS; i++) {
        int32_t length = i == 0  ? 700
                         : i % 2 ? rng_between(&generator, 1, 60)
                                 : rng_between(&generator, 200, 600);
        jobs[i] = job_after(model, &generator, jobs, i % 4 == 2 ? length - 20 : 0, length,
                            rng_between(&generator, 100, 200));
        jobs[i].samples = i == 4 ? 2 : 1;
        batch[i] = (submission){.job = &jobs[i], .owner = _i < 3 ? 0 : i % 3};
    }
    diag err;
    engine *e = tiny_engine(model, config);
    assert_ok(engine_run_batch(e, batch, JOBS, got, &err));
    engine_stats stats = engine_get_stats(e);
    ck_assert(stats.sliding_pages < 10 && stats.pages > 100 && !stats.sliding_in_use);
    ck_assert(stats.preemptions > 0 && stats.max_batch > 1);
    engine_close(e);
    check_all(jobs, got, JOBS);
    close_model();
}
END_TEST

/* Each owner's share of a chunk is a few rows, so a prompt is slow to fill its window. */
START_TEST(no_more_prompts_start_than_have_room_for_their_windows)
{
    enum { JOBS = 10, SHARED = 200, LENGTH = 700 };
    open_model(false);
    job jobs[JOBS];
    submission batch[JOBS];
    outcome got[JOBS];
    for (size_t i = 0; i < JOBS; i++) {
        jobs[i] = job_after(model, &generator, jobs, i && _i ? SHARED : 0, LENGTH + (int32_t)i, 1);
        batch[i] = (submission){.job = &jobs[i], .owner = i};
    }
    diag err;
    engine *e = tiny_engine(
        model, (engine_config){.max_batch = JOBS, .prefill_chunk = 500, .others_share = 1});
    if (_i) /* they all start from its window, which they then leave one by one */
        cached_of(e, job_after(model, &generator, jobs, SHARED, SHARED + 20, 1));
    assert_ok(engine_run_batch(e, batch, JOBS, got, &err));
    engine_stats stats = engine_get_stats(e);
    ck_assert_msg(!stats.preemptions, "%d preemptions, and %d prompt rows", (int)stats.preemptions,
                  (int)stats.prefill_tokens);
    ck_assert(stats.max_batch > 1 && stats.max_batch < JOBS);
    engine_close(e);
    check_all(jobs, got, JOBS);
    close_model();
}
END_TEST

START_TEST(a_small_batch_leaves_many_prompts_cached)
{
    enum { JOBS = 6, LENGTH = 300 };
    open_model(false);
    /* With the cache that it gets by default, which tiny_engine would replace. */
    engine_config config = {
        .backend = {.device = "cpu", .threads = 1}, .max_batch = 1, .prefill_chunk = CHUNK};
    diag err;
    engine *e;
    assert_ok(engine_open(&model->arch, &model->weights, model->vocab, &config, &e, &err));
    job first = job_after(model, &generator, NULL, 0, LENGTH, 1);
    run_checked(e, &first);
    for (int i = 0; i < JOBS; i++)
        cached_of(e, job_after(model, &generator, NULL, 0, LENGTH, 1));
    ck_assert_uint_eq(cached_of(e, first), LENGTH - 1);
    engine_close(e);
    close_model();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_long_answer_touches_no_more_sliding_pages_than_a_short_one, 0, 2);
    tcase_add_test(tests, a_long_prompt_touches_no_more_sliding_pages_than_a_short_one);
    tcase_add_loop_test(tests, a_prompt_starts_where_a_window_was_kept, 0, 2);
    tcase_add_loop_test(tests, no_more_prompts_start_than_have_room_for_their_windows, 0, 2);
    tcase_add_test(tests, a_small_batch_leaves_many_prompts_cached);
    tcase_add_test(tests, a_next_turn_goes_on_from_the_answers_end);
    tcase_add_loop_test(tests, sequences_take_turns_when_sliding_pages_run_out, brief() ? 2 : 0,
                        soaking() ? 24
                        : brief() ? 4
                                  : 6);
}
