/* Going block by block: how jobs share sweeps, and how a sweep ends early. */
#include <semaphore.h>

#include "engine/sweep/budget.h"
#include "tests/engine/schedule/tiny.h"

enum { JOBS = 12, PROMPT = 150, OUTPUT = 6 };

/* So much that the process's own memory, which sanitizers swell, decides nothing. */
static const size_t CAP = (size_t)1 << 30;

static tiny *model;
static weight_source honest;
static job jobs[JOBS];
static outcome recorded[JOBS], got[JOBS];
static sem_t done;

/* The first 128 tokens of every prompt are the same. */
static void record(int variant)
{
    rng random = {7};
    model = tiny_new(variant);
    honest = model->weights;
    sem_init(&done, 0, 0);
    engine *e = tiny_engine(model, (engine_config){0});
    for (size_t i = 0; i < JOBS; i++) {
        jobs[i] = tiny_job(model, &random, PROMPT, OUTPUT);
        memmove(jobs[i].prompts.at[0].at, jobs[0].prompts.at[0].at, 128 * sizeof(int32_t));
        recorded[i] = run_one(e, (submission){.job = &jobs[i]});
    }
    engine_close(e);
}

static void tear_down(void)
{
    for (size_t i = 0; i < JOBS; i++) {
        job_free(&jobs[i]);
        outcome_free(&recorded[i]);
        outcome_free(&got[i]);
    }
    tiny_free(model);
}

static void on_done(void *into, outcome *result)
{
    outcome_free(into);
    *(outcome *)into = *result;
    sem_post(&done);
}

static submission replay_of(size_t i, size_t callers_bytes)
{
    return (submission){.job = &jobs[i],
                        .proposed = &recorded[i],
                        .callers_bytes = callers_bytes,
                        .on_done = on_done,
                        .user = &got[i]};
}

static void await(size_t n)
{
    while (n)
        n -= sem_wait(&done) == 0;
}

/* Boards and submits jobs from `first` on, while there is room, each after so many MiB of other
 * things. Returns how many. */
static size_t fill(engine *e, size_t first, int mebibytes, engine_ticket *tickets)
{
    diag err;
    for (size_t i = first; i < JOBS; i++) {
        submission s = replay_of(i, 0);
        bool has_room = true;
        for (int k = 0; has_room && k < mebibytes; k++)
            has_room = engine_board(e, &(submission){.callers_bytes = 1 << 20});
        if (!has_room || !engine_board(e, &s))
            return i - first;
        assert_ok(engine_submit(e, &s, tickets ? &tickets[i] : NULL, &err));
    }
    return JOBS - first;
}

static size_t sweep_from(engine *e, size_t first, int mebibytes)
{
    size_t n = fill(e, first, mebibytes, NULL);
    ck_assert_uint_eq(engine_depart(e).jobs, n);
    await(n);
    return n;
}

static void expect_as_recorded(size_t first)
{
    for (size_t i = first; i < JOBS; i++)
        expect_same_outcome(&got[i], &recorded[i], "block by block");
}

START_TEST(jobs_share_one_sweep_and_their_common_beginning)
{
    record((int[]){2, TINY_HYBRID, TINY_GEMMA_EXPERTS, TINY_GPT_OSS}[_i]);
    for (int apart = 0; apart <= !_i; apart++) {
        engine *e =
            tiny_engine(model, (engine_config){.max_memory = CAP, .no_prefix_cache = apart});
        ck_assert_uint_eq(sweep_from(e, 0, 0), JOBS);
        engine_stats stats = engine_get_stats(e);
        ck_assert(stats.sweeps == 1 && engine_sweep_progress(e) == 1);
        ck_assert_uint_eq(stats.swept_rows,
                          JOBS * (PROMPT + OUTPUT - 1) - !apart * (JOBS - 1) * 128);
        expect_as_recorded(0);
        engine_close(e);
    }
}
END_TEST

START_TEST(what_is_boarded_takes_exactly_one_sweep)
{
    enum { ROOM = 64 << 20, EACH_MIB = 16 };
    record(2);
    diag err;
    submission first = replay_of(0, 0);
    engine *e = tiny_engine(model, (engine_config){.max_memory = 1});
    assert_fails(engine_check_submission(e, &first, &err), ERR_UNAVAILABLE, "--max-memory");
    size_t least = engine_shortfall(e, &err);
    engine_close(e);

    e = tiny_engine(model, (engine_config){.max_memory = least + ROOM});
    uint64_t departures = 0;
    for (size_t next = 0; next < JOBS; departures++)
        next += sweep_from(e, next, EACH_MIB);
    ck_assert(departures > 1 && departures < JOBS);
    ck_assert_uint_eq(engine_get_stats(e).sweeps, departures);
    expect_as_recorded(0);
    engine_close(e);
}
END_TEST

START_TEST(a_job_that_is_too_large_names_a_cap_that_takes_it)
{
    record(2);
    diag err, why;
    submission s = replay_of(0, CAP / 2);
    engine *e = tiny_engine(model, (engine_config){.max_memory = CAP});
    ck_assert_uint_eq(engine_shortfall(e, &why), 0);
    assert_fails(engine_submit(e, &s, NULL, &err), ERR_UNAVAILABLE, "need --max-memory");
    size_t least = engine_shortfall(e, &why);
    ck_assert(least > CAP && least < 2 * CAP && strstr(why.message, "--max-memory"));
    assert_fails(engine_check(e, &jobs[0], &err), ERR_BAD_INPUT, "one new token");
    engine_close(e);

    e = tiny_engine(model, (engine_config){.max_memory = least});
    assert_ok(engine_check_submission(e, &s, &err));
    engine_close(e);
}
END_TEST

/* The source calls `meanwhile` once, as it is asked for the tensors of this block. */
static int32_t awaited_block;
static status (*meanwhile)(diag *err);

static status stream_watched(void *self, const tensor_list *wanted, size_t first, size_t n,
                             weight_sink *sink, void *context, diag *err)
{
    if (wanted->tensors.at[first].block == awaited_block && meanwhile) {
        status s = meanwhile(err);
        meanwhile = NULL;
        TRY(s);
    }
    return honest.stream_some(self, wanted, first, n, sink, context, err);
}

static engine *watched_engine(int32_t block, status (*call)(diag *err))
{
    model->weights.stream_some = stream_watched;
    awaited_block = block;
    meanwhile = call;
    return tiny_engine(model, (engine_config){.max_memory = CAP});
}

static status change_the_file(diag *err)
{
    return diag_set(err, ERR_BAD_MODEL, "the file has changed");
}

START_TEST(a_source_that_fails_gives_no_token_and_spoils_no_later_sweep)
{
    record(2);
    engine *e = watched_engine(_i, change_the_file);
    sweep_from(e, 0, 0);
    for (size_t i = 0; i < JOBS; i++) {
        ck_assert(got[i].choices.at[0].finish == FINISH_FAILED &&
                  !got[i].choices.at[0].rows.tokens.n);
        ck_assert(got[i].error.code == ERR_UNAVAILABLE && strstr(got[i].error.message, "changed"));
    }
    sweep_from(e, 0, 0);
    expect_as_recorded(0);
    engine_close(e);
}
END_TEST

static engine *running;
static engine_ticket tickets[JOBS];
static size_t n_to_cancel;

static status cancel_some(diag *err)
{
    (void)err;
    for (size_t i = 0; i < n_to_cancel; i++)
        engine_cancel(running, tickets[i]);
    return OK;
}

/* The first job's rows hold the beginning that the others share. */
START_TEST(cancelling_ends_a_sweep_early_or_leaves_the_rest_unmoved)
{
    record(2);
    n_to_cancel = _i ? JOBS : 1;
    running = watched_engine(0, cancel_some);
    fill(running, 0, 0, tickets);
    engine_depart(running);
    await(JOBS);
    for (size_t i = 0; i < n_to_cancel; i++)
        ck_assert(got[i].choices.at[0].finish == FINISH_CANCELLED);
    expect_as_recorded(n_to_cancel);
    ck_assert((engine_sweep_progress(running) < 0.5) == (n_to_cancel == JOBS));
    engine_close(running);
}
END_TEST

/* A CPU stands in for the GPU, whose kind alone decides. */
START_TEST(a_gpu_pays_at_once_for_a_step_that_holds_a_whole_prompt)
{
    model = tiny_new(TINY_ENCODER);
    const arch *a = &model->arch;
    step_limits most = budget_limits(a, a->max_positions);
    backend cpu;
    forward *f;
    sweep_budget b;
    diag err;
    assert_ok(backend_open(&(backend_options){"cpu", .threads = 1}, DTYPE_F32, &cpu, &err));
    assert_ok(forward_open(a, &cpu, &model->weights, (adapter_list){0}, &most, &f, &err));
    conveyor *c = conveyor_new(a, forward_weights(f), forward_table(f), &model->weights);
    size_t before = cpu.device->allocated;
    cpu.device->kind = DEVICE_CUDA;
    assert_ok(budget_make(f, a, c, a->max_positions, (memory_cap){.most = SIZE_MAX}, &b, &err));
    cpu.device->kind = DEVICE_CPU;
    size_t taken = cpu.device->allocated - before, counted = b.most - b.others - b.room;
    ck_assert_uint_gt(counted, taken / 10 * 9);
    ck_assert_uint_eq(b.position, 0);
    conveyor_free(c);
    forward_close(f);
    backend_close(&cpu);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_loop_test(tests, jobs_share_one_sweep_and_their_common_beginning, 0, 4);
    tcase_add_test(tests, what_is_boarded_takes_exactly_one_sweep);
    tcase_add_test(tests, a_gpu_pays_at_once_for_a_step_that_holds_a_whole_prompt);
    tcase_add_test(tests, a_job_that_is_too_large_names_a_cap_that_takes_it);
    tcase_add_loop_test(tests, a_source_that_fails_gives_no_token_and_spoils_no_later_sweep, 0, 2);
    tcase_add_loop_test(tests, cancelling_ends_a_sweep_early_or_leaves_the_rest_unmoved, 0, 2);
}
