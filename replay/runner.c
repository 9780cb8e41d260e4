#include "replay/runner.h"

#include "base/clock.h"
#include "engine/schedule/batch.h"

enum { PROBE_LEAST = 16, PROBE_MOST = 256, PROBE_SHARE = 16 };

static void on_done(void *user, outcome *result)
{
    rerun *r = user;
    r->computed = *result;
    sem_post(&r->done);
}

/* A job may allow far more tokens than it used, and more than this machine's KV cache holds. One
 * past the longest recorded choice gives the same rows, and still shows an answer cut short. */
static job bounded_job(const rerun *r)
{
    size_t longest = 0;
    for (size_t i = 0; i < r->recorded->choices.n; i++)
        longest = MAX(longest, r->recorded->choices.at[i].rows.tokens.n);
    job bounded = *r->job;
    bounded.stop.max_tokens = MIN(bounded.stop.max_tokens, (int32_t)longest + 1);
    bounded.stop.min_tokens = MIN(bounded.stop.min_tokens, bounded.stop.max_tokens);
    return bounded;
}

static submission submission_for(rerun *r)
{
    r->bounded = r->generate_on ? *r->job : bounded_job(r);
    return (submission){.job = &r->bounded,
                        .proposed = r->recorded,
                        .generate_on = r->generate_on,
                        .open_ended = r->open_ended,
                        .callers_bytes = r->callers_bytes,
                        .on_done = on_done,
                        .user = r};
}

status rerun_check(rerun *r, const engine *e, diag *err)
{
    submission s = submission_for(r);
    return engine_check_submission(e, &s, err);
}

bool rerun_board(rerun *r, engine *e)
{
    diag ignored;
    submission s = {.callers_bytes = r->callers_bytes};
    if (r->job && rerun_check(r, e, &ignored) == OK)
        s = submission_for(r);
    return engine_board(e, &s);
}

status rerun_start(rerun *r, engine *e)
{
    submission s = submission_for(r);
    sem_init(&r->done, 0, 0);
    status submitted = engine_submit(e, &s, &r->ticket, &r->computed.error);
    r->running = submitted == OK;
    return submitted;
}

bool rerun_await(rerun *r, double seconds)
{
    struct timespec until = clock_deadline(CLOCK_REALTIME, seconds);
    if (r->running && sem_timedwait(&r->done, &until) == 0) {
        sem_destroy(&r->done);
        r->running = false;
    }
    return !r->running;
}

void rerun_cancel(const rerun *r, engine *e)
{
    if (r->running)
        engine_cancel(e, r->ticket);
}

/* Scoring a prompt is the same work as a replay. */
static double seconds_to_score(engine *e, const arch *a, size_t n)
{
    job probe = job_defaults(a);
    if (!arch_pools(a))
        probe.stop.max_tokens = probe.prompt_logprobs = 0;
    token_list prompt = {0};
    for (size_t i = 0; i < n; i++)
        vec_push(&prompt, (int32_t)((n + i) % (size_t)probe.model.vocab));
    vec_push(&probe.prompts, prompt);
    outcome scored = {0};
    diag ignored; /* a context too short for the probe only loses the estimate */
    double began = clock_seconds();
    engine_run_batch(e, &(submission){.job = &probe}, 1, &scored, &ignored);
    double seconds = clock_seconds() - began;
    outcome_free(&scored);
    job_free(&probe);
    return seconds;
}

/* A longer probe is nearer to the batches' speed, but must stay a small share of the work. */
double rerun_estimate(engine *e, const arch *a, size_t tokens, double of_interest)
{
    double seconds = 0;
    for (size_t n = PROBE_LEAST; n * 2 <= tokens; n *= 4) {
        double probe = seconds_to_score(e, a, n);
        seconds = probe * (double)tokens / (double)n;
        if (seconds < of_interest || probe > 1 || n == PROBE_MOST || n * 4 * PROBE_SHARE > tokens)
            break;
    }
    return seconds;
}
