/* A recurrent model in the scheduler: where snapshots are taken, who may use them, and rows that
 * are taken back. Every answer is held against the one that its job gets alone, with nothing
 * cached. */
#include "tests/engine/schedule/tiny.h"
#include "tests/support/grammars.h"

static tiny *model;
static engine *alone;
static rng generator;

static void set_up(void)
{
    model = tiny_new(TINY_HYBRID);
    model->arch.max_positions = 8192;
    model->arch.kinds.at[2].attention.window = 64; /* which keeps long prompts quick */
    alone = tiny_engine(model, (engine_config){.max_batch = 1, .no_prefix_cache = true});
    generator = (rng){7};
}

static void tear_down(void)
{
    engine_close(alone);
    tiny_free(model);
}

/* Returns the tokens that came from the cache. */
static size_t run_checked(engine *e, submission s)
{
    outcome got = run_one(e, s), want = run_one(alone, (submission){.job = s.job});
    ck_assert_int_eq(want.error.code, OK);
    expect_same_outcome(&got, &want, "with snapshots");
    size_t cached = got.cached_tokens;
    outcome_free(&got);
    outcome_free(&want);
    return cached;
}

static size_t cached_of(engine *e, job j)
{
    size_t cached = run_checked(e, (submission){.job = &j});
    job_free(&j);
    return cached;
}

static job chat_after(const job *other, int32_t system_tokens, int32_t prompt_tokens)
{
    job j = job_after(model, &generator, other, other ? system_tokens : 0, prompt_tokens, 3);
    j.prompts.at[0].at[system_tokens - 1] = j.prompts.at[0].at[prompt_tokens - 6] = TINY_EOS;
    return j;
}

START_TEST(the_second_chat_with_a_system_prompt_starts_after_it)
{
    engine *e = tiny_engine(model, (engine_config){0});
    job first = chat_after(NULL, 100, 140);
    ck_assert_uint_eq(run_checked(e, (submission){.job = &first}), 0);
    ck_assert_uint_eq(cached_of(e, chat_after(&first, 100, 130)), 100);
    ck_assert_uint_eq(engine_get_stats(e).snapshot_hits, 1);
    engine_close(e);
    job_free(&first);
}
END_TEST

START_TEST(chats_that_arrive_together_compute_their_system_prompt_once)
{
    diag err;
    job jobs[5];
    submission batch[5];
    outcome got[5];
    for (size_t i = 0; i < 5; i++) {
        jobs[i] = chat_after(i ? jobs : NULL, 200, 230);
        batch[i] = (submission){.job = &jobs[i]};
    }
    engine *e =
        tiny_engine(model, (engine_config){.prefill_chunk = _i ? 90 : 512,
                                           .look_ahead = _i ? LOOK_AHEAD_ON : LOOK_AHEAD_OFF});
    assert_ok(engine_run_batch(e, batch, 5, got, &err));
    ck_assert_uint_eq(engine_get_stats(e).prefill_tokens, 200 + 5 * 30);
    engine_close(e);
    for (size_t i = 0; i < 5; i++) {
        outcome want = run_one(alone, batch[i]);
        expect_same_outcome(&got[i], &want, "arriving together");
        outcome_free(&want);
        outcome_free(&got[i]);
        job_free(&jobs[i]);
    }
}
END_TEST

START_TEST(a_third_prompt_starts_where_the_second_left_the_first)
{
    engine *e = tiny_engine(model, (engine_config){0});
    job first = job_after(model, &generator, NULL, 0, 200, 2);
    run_checked(e, (submission){.job = &first});
    ck_assert_uint_eq(cached_of(e, job_after(model, &generator, &first, 128 + _i, 180, 2)), 0);
    ck_assert_uint_eq(cached_of(e, job_after(model, &generator, &first, 128 + _i, 170, 2)),
                      128 + _i);
    engine_close(e);
    job_free(&first);
}
END_TEST

/* One template drops the prompt's last two tokens, and another keeps them and the answer. */
START_TEST(a_chats_next_turn_goes_on_from_the_prompts_tail_or_the_answers_end)
{
    engine *e =
        tiny_engine(model, (engine_config){.look_ahead = _i ? LOOK_AHEAD_ON : LOOK_AHEAD_OFF});
    job first = job_after(model, &generator, NULL, 0, 90, 40);
    outcome answer = run_one(e, (submission){.job = &first, .unrepeated = 2});
    ck_assert_uint_eq(engine_get_stats(e).prefill_chunks, 1);
    ck_assert_uint_eq(cached_of(e, job_after(model, &generator, &first, 88, 150, 3)), 88);
    vec_append(&first.prompts.at[0], answer.choices.at[0].rows.tokens.at, 40);
    ck_assert_uint_eq(cached_of(e, job_after(model, &generator, &first, 130, 150, 3)),
                      129 - _i); /* less a row planned ahead */
    engine_close(e);
    outcome_free(&answer);
    job_free(&first);
}
END_TEST

START_TEST(a_long_prompt_leaves_a_snapshot_on_its_way)
{
    engine *e = tiny_engine(model, (engine_config){0});
    job first = job_after(model, &generator, NULL, 0, 4200, 1);
    outcome answer = run_one(e, (submission){.job = &first});
    ck_assert_uint_eq(cached_of(e, job_after(model, &generator, &first, 4150, 4160, 2)), 4096);
    engine_close(e);
    outcome_free(&answer);
    job_free(&first);
}
END_TEST

/* The prompts are within one page, where only the snapshot's own scope and tokens tell them apart
 * once both are cached. */
START_TEST(a_snapshot_serves_only_its_own_scope_and_tokens)
{
    engine *e = tiny_engine(model, (engine_config){0});
    job j = job_after(model, &generator, NULL, 0, 50, 2),
        other = job_after(model, &generator, &j, 5, 50, 2);
    submission secret = {.job = &j, .unrepeated = 4, .fence = {10, 1}}, guess = secret;
    if (_i == 0)
        guess.cache_scope.bytes[0] = 1;
    else if (_i == 1)
        guess.fence.tag = 3;
    else
        guess.job = &other;
    guess.unrepeated = 30;
    ck_assert_uint_eq(run_checked(e, secret), 0);
    ck_assert_uint_eq(run_checked(e, guess), 0);
    ck_assert_uint_eq(run_checked(e, secret), 46);
    ck_assert_uint_eq(run_checked(e, guess), 20);
    engine_close(e);
    job_free(&j);
    job_free(&other);
}
END_TEST

START_TEST(snapshots_keep_to_their_bytes_and_the_least_used_goes)
{
    size_t cell = engine_get_stats(alone).cell_bytes;
    engine *e = tiny_engine(model, (engine_config){.snapshot_bytes = _i ? 1 : 3 * cell - 1});
    job jobs[3];
    for (size_t i = 0; i < 3; i++)
        jobs[i] = job_after(model, &generator, NULL, 0, 70, 2);
    static const struct {
        size_t job, cached;
    } turns[] = {{0, 0}, {1, 0}, {0, 69}, {2, 0}, {0, 69}, {1, 0}};
    for (size_t i = 0; i < COUNT_OF(turns); i++) {
        size_t cached = run_checked(e, (submission){.job = &jobs[turns[i].job]});
        ck_assert_uint_eq(cached, _i ? 0 : turns[i].cached);
    }
    ck_assert_uint_eq(engine_get_stats(e).snapshots, _i ? 0 : 2);
    engine_close(e);
    for (size_t i = 0; i < 3; i++)
        job_free(&jobs[i]);
}
END_TEST

START_TEST(choices_copy_the_state_of_one_prefill_and_a_replay_is_one_step)
{
    job j = job_after(model, &generator, NULL, 0, 200, 10);
    j.samples = _i ? 5 : 1;
    engine *e = tiny_engine(model, (engine_config){.no_prefix_cache = true});
    outcome first = run_one(e, (submission){.job = &j});
    engine_stats stats = engine_get_stats(e);
    ck_assert_uint_eq(stats.prefill_tokens, 199 + j.samples);
    ck_assert_uint_eq(stats.snapshot_hits, j.samples - 1);
    run_checked(e, (submission){.job = &j, .proposed = &first});
    ck_assert_uint_eq(engine_get_stats(e).steps, stats.steps + (_i ? 2 : 1));
    ck_assert_uint_eq(engine_get_stats(e).prefill_tokens,
                      2 * stats.prefill_tokens + 9 * (uint64_t)j.samples);
    engine_close(e);
    outcome_free(&first);
    job_free(&j);
}
END_TEST

/* The state has then taken in the wrong tokens, and neither this answer nor the next may see it. */
START_TEST(a_wrong_record_is_taken_back)
{
    job j = job_after(model, &generator, NULL, 0, 60, 50);
    outcome guess = run_one(alone, (submission){.job = &j});
    int32_t *wrong = &guess.choices.at[0].rows.tokens.at[_i];
    *wrong = *wrong % 200 + 1;
    engine *e =
        tiny_engine(model, (engine_config){.prefill_chunk = 70, .look_ahead = LOOK_AHEAD_ON});
    outcome stopped = run_one(e, (submission){.job = &j, .proposed = &guess});
    ck_assert_int_eq(stopped.choices.at[0].finish, FINISH_DIVERGED);
    run_checked(e, (submission){.job = &j, .proposed = &guess, .generate_on = true});
    vec_append(&j.prompts.at[0], guess.choices.at[0].rows.tokens.at, 50);
    run_checked(e, (submission){.job = &j});
    engine_close(e);
    outcome_free(&guess);
    outcome_free(&stopped);
    job_free(&j);
}
END_TEST

START_TEST(forced_tokens_go_as_drafts_no_longer_than_a_cell_can_take_back)
{
    diag err;
    job j = job_after(model, &generator, NULL, 0, 20, 120);
    j.stop.min_tokens = 0;
    assert_ok(compile_regex(span_of("(THIS STRETCH IS FORCED, TOKEN FOR TOKEN [0-9] abcdabcd ){2}"),
                            &j.grammar, &err));
    engine *e = tiny_engine(model, (engine_config){.speculate = ENGINE_MAX_DRAFT});
    run_checked(e, (submission){.job = &j});
    engine_stats stats = engine_get_stats(e);
    ck_assert_uint_gt(stats.accepted_drafts, 60);
    ck_assert_uint_gt(stats.drafts, stats.accepted_drafts);
    engine_close(e);
    job_free(&j);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_second_chat_with_a_system_prompt_starts_after_it);
    tcase_add_loop_test(tests, chats_that_arrive_together_compute_their_system_prompt_once, 0, 2);
    tcase_add_loop_test(tests, a_third_prompt_starts_where_the_second_left_the_first, -1, 2);
    tcase_add_loop_test(tests, a_chats_next_turn_goes_on_from_the_prompts_tail_or_the_answers_end,
                        0, 2);
    tcase_add_test(tests, a_long_prompt_leaves_a_snapshot_on_its_way);
    tcase_add_loop_test(tests, a_snapshot_serves_only_its_own_scope_and_tokens, 0, 3);
    tcase_add_loop_test(tests, snapshots_keep_to_their_bytes_and_the_least_used_goes, 0, 2);
    tcase_add_loop_test(tests, choices_copy_the_state_of_one_prefill_and_a_replay_is_one_step, 0,
                        2);
    tcase_add_loop_test(tests, a_wrong_record_is_taken_back, 8, 13);
    tcase_add_test(tests, forced_tokens_go_as_drafts_no_longer_than_a_cell_can_take_back);
}
