/* Faults that other engines have shipped, and those that this design invites. */
#include <fenv.h>

#include "tests/engine/schedule/tiny.h"
#include "tests/support/grammars.h"

static tiny *model;
static rng generator;

static void set_up(void)
{
    model = tiny_new(2);
    generator = (rng){7};
}

static void tear_down(void)
{
    tiny_free(model);
}

static void make_recurrent(void)
{
    tiny_free(model);
    model = tiny_new(TINY_EXPERTS);
}

static job sampled_job(int32_t prompt_tokens, int32_t max_tokens)
{
    job j = tiny_job(model, &generator, prompt_tokens, max_tokens);
    j.sampling.temperature = 1;
    j.sampling.seed = 42;
    return j;
}

static outcome run_alone(const job *j)
{
    engine *e = tiny_engine(model, (engine_config){0});
    outcome o = run_one(e, (submission){.job = j});
    engine_close(e);
    return o;
}

/* Each job must get under `config` what it gets alone. Frees the jobs. */
static engine_stats expect_unchanged(engine_config config, job *jobs, size_t n)
{
    diag err;
    submission batch[8];
    outcome got[8];
    for (size_t i = 0; i < n; i++)
        batch[i] = (submission){.job = &jobs[i]};
    engine *e = tiny_engine(model, config);
    assert_ok(engine_run_batch(e, batch, n, got, &err));
    engine_stats stats = engine_get_stats(e);
    engine_close(e);
    for (size_t i = 0; i < n; i++) {
        outcome want = run_alone(&jobs[i]);
        expect_same_outcome(&got[i], &want, "beside others");
        outcome_free(&want);
        outcome_free(&got[i]);
        job_free(&jobs[i]);
    }
    return stats;
}

START_TEST(generated_tokens_score_the_same_as_a_prompt)
{
    job j = sampled_job(5, 300);
    j.logprobs = 1;
    outcome generated = run_alone(&j);
    const row_trace *want = &generated.choices.at[0].rows;
    vec_append(&j.prompts.at[0], want->tokens.at, want->tokens.n);
    j.stop.max_tokens = 0;
    j.prompt_logprobs = 1;
    outcome scored = run_alone(&j);
    const row_trace *got = &scored.prompts.at[0];
    ck_assert(got->tokens.n == 304 && scored.choices.at[0].finish == FINISH_LENGTH);
    ck_assert_mem_eq(got->logprobs.at + 4, want->logprobs.at, 300 * sizeof(float));
    ck_assert_mem_eq(got->hashes.at + 4, want->hashes.at, 300 * sizeof(uint64_t));
    outcome_free(&generated);
    outcome_free(&scored);
    job_free(&j);
}
END_TEST

START_TEST(a_seeded_request_is_unmoved_by_greedy_and_top_k_neighbours)
{
    job jobs[] = {sampled_job(9, 50), tiny_job(model, &generator, 9, 50), sampled_job(9, 50)};
    jobs[2].sampling.top_k = 3;
    ck_assert_uint_eq(expect_unchanged((engine_config){0}, jobs, 3).max_batch, 3);
}
END_TEST

START_TEST(a_long_prompt_is_unmoved_by_where_load_cuts_it)
{
    job jobs[] = {sampled_job(33, 40), sampled_job(1500, 8), sampled_job(70, 8)};
    engine_stats stats = expect_unchanged((engine_config){.prefill_chunk = 97}, jobs, 3);
    ck_assert(stats.prefill_chunks >= 17 && stats.mixed_steps >= 15);
}
END_TEST

START_TEST(a_preempted_request_draws_the_same_tokens)
{
    job jobs[] = {sampled_job(20, 200), sampled_job(30, 200), sampled_job(40, 200)};
    ck_assert_uint_gt(expect_unchanged((engine_config){.kv_tokens = 256}, jobs, 3).preemptions, 1);
}
END_TEST

START_TEST(a_cached_prompt_gives_the_same_bits_and_only_within_its_scope)
{
    job j = sampled_job(150, 20);
    engine *e = tiny_engine(model, (engine_config){0});
    outcome cold = run_one(e, (submission){.job = &j}), warm = run_one(e, (submission){.job = &j});
    outcome other = run_one(e, (submission){.job = &j, .cache_scope = {{1}}});
    ck_assert(cold.cached_tokens == 0 && warm.cached_tokens == 149 && other.cached_tokens == 0);
    expect_same_outcome(&warm, &cold, "from the cache");
    j.prompt_logprobs = 0;
    outcome scored = run_one(e, (submission){.job = &j});
    ck_assert(scored.cached_tokens == 0 && scored.prompts.at[0].tokens.n == 149);
    engine_close(e);
    outcome_free(&cold);
    outcome_free(&warm);
    outcome_free(&other);
    outcome_free(&scored);
    job_free(&j);
}
END_TEST

START_TEST(choices_share_one_prefill_in_replay_too)
{
    job j = sampled_job(200, 10);
    j.samples = 5;
    engine *e = tiny_engine(model, (engine_config){.no_prefix_cache = true});
    outcome first = run_one(e, (submission){.job = &j});
    engine_stats stats = engine_get_stats(e);
    ck_assert_uint_eq(stats.prefill_tokens, 200 + 4);
    ck_assert_uint_le(stats.peak_kv_bytes, (3 + 5) * stats.page_bytes);
    ck_assert_mem_ne(first.choices.at[0].rows.tokens.at, first.choices.at[1].rows.tokens.at, 40);

    outcome again = run_one(e, (submission){.job = &j, .proposed = &first});
    expect_same_outcome(&again, &first, "replayed");
    ck_assert_uint_eq(engine_get_stats(e).prefill_tokens, 2 * 204 + 5 * 9);
    ck_assert_uint_eq(engine_get_stats(e).steps, stats.steps + 2);
    engine_close(e);
    outcome_free(&first);
    outcome_free(&again);
    job_free(&j);
}
END_TEST

START_TEST(a_replay_stops_at_the_first_difference_or_generates_on)
{
    job j = sampled_job(10, 30);
    outcome truth = run_alone(&j), record = run_alone(&j);
    row_trace *rows = &record.choices.at[0].rows;
    finish_reason finish = FINISH_DIVERGED;
    if (_i == 0)
        rows->tokens.at[17] ^= 1;
    else if (_i == 1)
        rows->hashes.at[17] ^= 1;
    else if (_i == 2)
        rows->tokens.at[17] = 1 << 30;
    else
        rows->tokens.n = 18, finish = FINISH_CANCELLED;
    engine *e = tiny_engine(model, (engine_config){.prefill_chunk = 7});
    outcome stopped = run_one(e, (submission){.job = &j, .proposed = &record});
    ck_assert_int_eq(stopped.choices.at[0].finish, finish);
    ck_assert_uint_eq(stopped.choices.at[0].rows.tokens.n, 18);
    outcome whole = run_one(e, (submission){.job = &j, .proposed = &record, .generate_on = true});
    expect_same_outcome(&whole, &truth, "generated on");
    engine_close(e);
    outcome_free(&truth);
    outcome_free(&record);
    outcome_free(&stopped);
    outcome_free(&whole);
    job_free(&j);
}
END_TEST

START_TEST(a_mask_that_leaves_nothing_is_an_error)
{
    job j = sampled_job(3, 5);
    j.stop.min_tokens = 2;
    vec_push(&j.stop.tokens, TINY_EOS);
    vec_push(&j.sampling.allowed, TINY_EOS);
    outcome o = run_alone(&j);
    ck_assert(o.choices.at[0].finish == FINISH_FAILED && o.choices.at[0].rows.tokens.n == 0);
    ck_assert_ptr_nonnull(strstr(o.error.message, "no token is allowed"));
    outcome_free(&o);
    job_free(&j);
}
END_TEST

START_TEST(a_first_draw_that_fails_leaves_the_prompts_scores_whole_under_look_ahead)
{
    diag err;
    job j = sampled_job(30, 5);
    j.prompt_logprobs = 0;
    buf text = {0};
    buf_add_text(&text, "r ::= (\"a\" r \"b\")?\nroot ::=");
    for (int i = 0; i < 30000; i++)
        buf_add_text(&text, " r");
    assert_ok(compile_gbnf(buf_span(&text), &j.grammar, &err));
    outcome o = run_alone(&j);
    ck_assert_ptr_nonnull(strstr(o.error.message, "too ambiguous to follow after 0 bytes"));
    ck_assert_uint_eq(o.prompts.at[0].tokens.n, 29);
    expect_unchanged((engine_config){.look_ahead = LOOK_AHEAD_ON}, &j, 1);
    outcome_free(&o);
    buf_free(&text);
}
END_TEST

START_TEST(an_open_ended_choice_that_outgrows_the_cache_fails_and_is_never_cut_short)
{
    engine_config config = {.kv_tokens = 128, .look_ahead = _i ? LOOK_AHEAD_ON : LOOK_AHEAD_OFF};
    engine *e = tiny_engine(model, config);
    job j = sampled_job(100, 200);
    j.samples = 3;
    outcome whole = run_alone(&j), cut = run_one(e, (submission){.job = &j, .open_ended = true});
    ck_assert_int_eq(cut.error.code, ERR_UNAVAILABLE);
    for (size_t i = 0; i < cut.choices.n; i++) {
        const choice *c = &cut.choices.at[i];
        ck_assert(c->finish == FINISH_FAILED && c->rows.tokens.n == 27);
        ck_assert_mem_eq(c->rows.hashes.at, whole.choices.at[i].rows.hashes.at,
                         c->rows.hashes.n * sizeof *c->rows.hashes.at);
    }
    outcome_free(&whole);
    outcome_free(&cut);
    job_free(&j);
    engine_close(e);
}
END_TEST

START_TEST(what_cannot_fit_is_refused_and_never_shortened)
{
    diag err;
    engine *e = tiny_engine(model, (engine_config){.kv_tokens = 128});
    job j = sampled_job(100, 29);
    assert_fails(engine_submit(e, &(submission){.job = &j}, NULL, &err), ERR_BAD_INPUT,
                 "--kv-tokens");
    j.stop.max_tokens = 28;
    j.samples = 3;
    outcome o = run_one(e, (submission){.job = &j});
    ck_assert_uint_eq(o.choices.at[2].rows.tokens.n, 28);
    j.samples = JOB_MAX_SAMPLES, j.logprobs = JOB_MAX_TOP_LOGPROBS, j.stop.max_tokens = 7000;
    assert_fails(job_check(&j, 8192, &err), ERR_BAD_INPUT, "the output could hold");
    engine_close(e);
    outcome_free(&o);
    job_free(&j);
}
END_TEST

enum { BAD_TOKEN = TINY_VOCAB - 1 };

typedef struct {
    weight_sink *sink;
    void *context;
} relay;

static status spoil_embedding(void *context, const weight_piece *piece, diag *err)
{
    const relay *to = context;
    if (strcmp(piece->tensor->name, "embedding") == 0 &&
        piece->first_row + piece->n_rows > BAD_TOKEN)
        ((uint16_t *)piece->rows.values)[(BAD_TOKEN - piece->first_row) * piece->tensor->columns] =
            0x7f80;
    return to->sink(to->context, piece, err);
}

static status stream_spoiled(void *self, const tensor_list *a, weight_sink *sink, void *context,
                             diag *err)
{
    return random_weights(self).stream(self, a, spoil_embedding, &(relay){sink, context}, err);
}

START_TEST(a_nan_fails_its_own_request_from_its_own_position_and_is_never_cached)
{
    bool recurrent = _i >= 2;
    if (recurrent)
        make_recurrent();
    model->weights.stream = stream_spoiled;
    job jobs[] = {sampled_job(90, 9), sampled_job(90, 9), sampled_job(30, 9)};
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        vec_push(&jobs[i].sampling.bias, (token_bias){BAD_TOKEN, -100});
    memcpy(jobs[1].prompts.at[0].at, jobs[0].prompts.at[0].at, 90 * sizeof(int32_t));
    jobs[0].prompts.at[0].at[70] = jobs[1].prompts.at[0].at[70] = BAD_TOKEN;
    jobs[0].prompt_logprobs = 0;

    outcome failed = run_alone(&jobs[0]), healthy = run_alone(&jobs[2]);
    ck_assert(failed.choices.at[0].finish == FINISH_FAILED && healthy.error.code == OK);
    ck_assert_ptr_nonnull(
        strstr(failed.error.message, "non-finite query, key or value at position 70"));
    ck_assert_uint_eq(failed.prompts.at[0].tokens.n, 70);
    engine_stats stats =
        expect_unchanged((engine_config){.prefill_chunk = _i % 2 ? 13 : 512}, jobs, 3);
    ck_assert_uint_eq(stats.cache_hit_tokens, recurrent ? 0 : 70); /* its state is past 70 */
    outcome_free(&failed);
    outcome_free(&healthy);
}
END_TEST

START_TEST(a_rejected_proposal_with_a_nan_costs_nothing)
{
    if (_i)
        make_recurrent();
    model->weights.stream = stream_spoiled;
    job j = sampled_job(10, 20);
    vec_push(&j.sampling.bias, (token_bias){BAD_TOKEN, -100});
    outcome truth = run_alone(&j), guess = run_alone(&j);
    guess.choices.at[0].rows.tokens.at[6] = BAD_TOKEN;
    engine *e = tiny_engine(model, (engine_config){0});
    outcome got = run_one(e, (submission){.job = &j, .proposed = &guess, .generate_on = true});
    ck_assert_int_eq(got.error.code, OK);
    expect_same_outcome(&got, &truth, "after a NaN");
    engine_close(e);
    outcome_free(&truth);
    outcome_free(&guess);
    outcome_free(&got);
    job_free(&j);
}
END_TEST

/* The engine's thread starts after the weights have loaded, and inherits the mode set here. */
static status stream_then_round_upward(void *self, const tensor_list *a, weight_sink *sink,
                                       void *context, diag *err)
{
    TRY(random_weights(self).stream(self, a, sink, context, err));
    fesetround(FE_UPWARD);
    return OK;
}

START_TEST(the_host_programs_rounding_mode_changes_nothing)
{
    job j = sampled_job(40, 10);
    outcome want = run_alone(&j);
    diag err;
    engine *e;
    model->weights.stream = stream_then_round_upward;
    fesetround(FE_UPWARD); /* for the compute threads, which start first */
    engine_config config = {.backend = {.device = "cpu", .threads = 3}, .kv_tokens = 64};
    assert_ok(engine_open(&model->arch, &model->weights, model->vocab, &config, &e, &err));
    outcome got = run_one(e, (submission){.job = &j});
    expect_same_outcome(&got, &want, "rounding upward");
    engine_close(e);
    outcome_free(&want);
    outcome_free(&got);
    job_free(&j);
}
END_TEST

static engine *running;

static void cancel_at_five(void *user, const outcome *so_far, size_t index)
{
    (void)user;
    if (so_far->choices.at[index].rows.tokens.n == 5)
        engine_cancel(running, 1); /* the first ticket */
}

START_TEST(a_cancelled_request_ends_within_a_step_and_frees_its_pages)
{
    job j = sampled_job(100, 500);
    j.samples = 3;
    engine_config config = {.max_batch = 2, .look_ahead = _i ? LOOK_AHEAD_ON : LOOK_AHEAD_OFF};
    running = tiny_engine(model, config);
    outcome o = run_one(running, (submission){.job = &j, .on_progress = cancel_at_five});
    ck_assert_uint_eq(o.choices.at[0].rows.tokens.n, 5);
    ck_assert(o.choices.at[0].finish == FINISH_CANCELLED &&
              o.choices.at[2].finish == FINISH_CANCELLED);
    engine_stats stats = engine_get_stats(running);
    ck_assert(!stats.pages_in_use && !stats.running && !stats.waiting);
    outcome again = run_one(running, (submission){.job = &j, .proposed = &o});
    expect_same_outcome(&again, &o, "replayed up to the cancellation");
    engine_close(running);
    outcome_free(&o);
    outcome_free(&again);
    job_free(&j);
}
END_TEST

enum { CROWD = 12 };

/* Odd tickets belong to the jobs at even places. */
static void cancel_now_and_then(void *user, const outcome *so_far, size_t index)
{
    (void)user, (void)so_far, (void)index;
    if (rng_between(&generator, 1, 40) == 1)
        engine_cancel(running, 1 + 2 * (engine_ticket)rng_between(&generator, 0, CROWD / 2 - 1));
}

/* Two prompts and two samples of each, all starting alike, with outputs that repeat themselves. */
static job crowd_job(size_t index)
{
    job j = sampled_job(0, 50);
    vec_push(&j.prompts, (token_list){0});
    for (size_t p = 0; p < 2; p++)
        for (int32_t i = 0, n = rng_between(&generator, 40, 130); i < n; i++)
            vec_push(&j.prompts.at[p], i < 70 ? 1 + i : rng_between(&generator, 1, 200));
    for (int32_t token = 'a'; index % 3 == 0 && token < 'c'; token++)
        vec_push(&j.sampling.allowed, token);
    j.samples = 2;
    j.prompt_logprobs = index % 5 == 1 ? 0 : -1;
    return j;
}

START_TEST(cancellations_in_a_crowd_cut_their_own_answers_and_change_no_other)
{
    diag err;
    job jobs[CROWD];
    submission batch[CROWD];
    outcome got[CROWD];
    generator = (rng){(uint64_t)_i};
    if (_i >= 3)
        make_recurrent();
    for (size_t i = 0; i < CROWD; i++) {
        jobs[i] = crowd_job(i);
        batch[i] = (submission){.job = &jobs[i], .on_progress = cancel_now_and_then};
    }
    running = tiny_engine(model, (engine_config){.kv_tokens = 1024,
                                                 .prefill_chunk = 50,
                                                 .speculate = 4,
                                                 .look_ahead = LOOK_AHEAD_ON});
    assert_ok(engine_run_batch(running, batch, CROWD, got, &err));
    engine_stats stats = engine_get_stats(running);
    ck_assert(stats.preemptions && stats.cache_hits && stats.overlapped_steps && stats.drafts);
    ck_assert(!stats.pages_in_use && !stats.running && !stats.waiting);
    engine_close(running);

    size_t cut_short = 0;
    for (size_t i = 0; i < CROWD; i++) {
        outcome want = run_alone(&jobs[i]);
        for (size_t k = 0; i % 2 == 0 && k < want.choices.n; k++) {
            const row_trace *rows = &got[i].choices.at[k].rows;
            row_trace *start = &want.choices.at[k].rows;
            cut_short += rows->tokens.n && rows->tokens.n < start->tokens.n;
            start->tokens.n = start->hashes.n = rows->tokens.n;
            expect_same_rows(rows, start, "cancelled");
        }
        if (i % 2)
            expect_same_outcome(&got[i], &want, "beside cancellations");
        outcome_free(&want);
        outcome_free(&got[i]);
        job_free(&jobs[i]);
    }
    ck_assert_uint_gt(cut_short, 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, generated_tokens_score_the_same_as_a_prompt);
    tcase_add_test(tests, a_seeded_request_is_unmoved_by_greedy_and_top_k_neighbours);
    tcase_add_test(tests, a_long_prompt_is_unmoved_by_where_load_cuts_it);
    tcase_add_test(tests, a_preempted_request_draws_the_same_tokens);
    tcase_add_test(tests, a_cached_prompt_gives_the_same_bits_and_only_within_its_scope);
    tcase_add_test(tests, choices_share_one_prefill_in_replay_too);
    tcase_add_loop_test(tests, a_replay_stops_at_the_first_difference_or_generates_on, 0, 4);
    tcase_add_test(tests, a_mask_that_leaves_nothing_is_an_error);
    tcase_add_test(tests, a_first_draw_that_fails_leaves_the_prompts_scores_whole_under_look_ahead);
    tcase_add_loop_test(
        tests, an_open_ended_choice_that_outgrows_the_cache_fails_and_is_never_cut_short, 0, 2);
    tcase_add_test(tests, what_cannot_fit_is_refused_and_never_shortened);
    tcase_add_loop_test(
        tests, a_nan_fails_its_own_request_from_its_own_position_and_is_never_cached, 0, 4);
    tcase_add_loop_test(tests, a_rejected_proposal_with_a_nan_costs_nothing, 0, 2);
    tcase_add_test(tests, the_host_programs_rounding_mode_changes_nothing);
    tcase_add_loop_test(tests, a_cancelled_request_ends_within_a_step_and_frees_its_pages, 0, 2);
    tcase_add_loop_test(tests, cancellations_in_a_crowd_cut_their_own_answers_and_change_no_other,
                        brief() ? 2 : 0, brief() ? 4 : 5);
}
