#include <semaphore.h>

#include "app/eval/golden/answer.h"
#include "app/eval/golden/compare.h"
#include "app/eval/golden/runner.h"
#include "base/clock.h"
#include "base/json_write.h"
#include "engine/schedule/batch.h"
#include "request/output.h"

enum { PROBE_LEAST = 16, PROBE_MOST = 256, PROBE_SHARE = 16 };
static const double POLL_SECONDS = 0.1;

typedef struct {
    golden_item *item;
    api_request request;
    outcome proposed, computed;
    sem_t *finished;
} task;

typedef struct {
    golden_plan *plan;
    const golden_engine *local;
    const golden_watcher *watcher;
    engine *engine;
    json_t *manifest;
    VEC(task) tasks;
    size_t tokens;
} run;

/* ---- Jobs ---- */

/* A container or a CUDA version changes no bit, and a runner is seldom the one that serves. */
static status check_requirements(const run *r, const policy *p, diag *err)
{
    digest_text model_digest;
    policy_runtime runtime =
        provenance_runtime(r->local->model, r->local->container, &model_digest);
    const json_t *required = json_member(policy_resolved(p), "require");
    runtime.container = json_member_text(required, "container");
    runtime.cuda = json_member_text(required, "cuda");
    return policy_check_runtime(p, &runtime, err);
}

static status make_job(const run *r, golden_item *item, api_request *out)
{
    int32_t positions = engine_context(r->engine);
    request_context context = {.dialect = item->asked->dialect,
                               .clock_ms = item->date_ms,
                               .policy = item->policy,
                               .drawn_seed = r->plan->expected->seed,
                               .limits.context = positions};
    policy_template_clock(item->policy, &context.clock_ms);
    answer_pin_origin(item->answer, r->manifest);
    answer_pin_policy(item->answer, policy_id(item->policy), policy_digest(item->policy));
    TRY(check_requirements(r, item->policy, &item->error));

    buf body = {0};
    jw_value(&body, NULL, item->asked->body);
    status s =
        api_request_parse(r->local->model->front, buf_span(&body), &context, out, &item->error);
    buf_free(&body);
    TRY(s);
    answer_pin_job(item->answer, &out->job, positions);
    submission planned = {.job = &out->job, .open_ended = out->delivery.open_ended};
    if (engine_check_submission(r->engine, &planned, &item->error) == OK)
        return OK;
    /* The front end has checked all but this machine's room, which says nothing of the answer. */
    return item->error.code = ERR_UNAVAILABLE;
}

/* The request counts too, since it says how a job's tokens become a message. */
static bool is_unchanged(const run *r, const golden_item *item)
{
    return !item->is_new && answers_share(item->recorded, item->answer, "job") &&
           answers_share(item->recorded, item->answer, "request") &&
           answers_share(item->recorded, item->answer, "model") &&
           answers_share(item->recorded, item->answer, "arithmetic") &&
           answers_share(r->plan->expected->recorded_with, r->manifest, "executable");
}

static void add_task(run *r, golden_item *item)
{
    task t = {.item = item};
    item->answer = answer_new(item->asked->body);
    if (make_job(r, item, &t.request) == OK) {
        item->error = (diag){0};
        item->skipped = r->local->changed_only && is_unchanged(r, item);
    }
    if (!golden_item_is_due(item)) {
        api_request_free(&t.request);
        return;
    }
    t.proposed = answer_proposal(item->recorded, t.request.job.model.vocab);
    r->tokens += golden_item_tokens(item);
    vec_push(&r->tasks, t);
}

/* ---- The estimate ---- */

/* Scoring a prompt is the same work as a replay. */
static double seconds_to_score(const run *r, size_t n)
{
    job probe = job_defaults(&r->local->model->model->arch);
    probe.stop.max_tokens = probe.prompt_logprobs = 0;
    token_list prompt = {0};
    for (size_t i = 0; i < n; i++)
        vec_push(&prompt, (int32_t)((n + i) % (size_t)probe.model.vocab));
    vec_push(&probe.prompts, prompt);
    outcome scored = {0};
    diag ignored; /* a context too short for the probe only loses the estimate */
    double began = clock_seconds();
    engine_run_batch(r->engine, &(submission){.job = &probe}, 1, &scored, &ignored);
    double seconds = clock_seconds() - began;
    outcome_free(&scored);
    job_free(&probe);
    return seconds;
}

/* A longer probe is nearer to the batches' speed, but must stay a small share of the work. */
static void estimate(const run *r)
{
    double seconds = 0;
    for (size_t n = PROBE_LEAST; n * 2 <= r->tokens; n *= 4) {
        double probe = seconds_to_score(r, n);
        seconds = probe * (double)r->tokens / (double)n;
        if (seconds < GOLDEN_LONG_SECONDS || probe > 1 || n == PROBE_MOST ||
            n * 4 * PROBE_SHARE > r->tokens)
            break;
    }
    if (seconds >= GOLDEN_LONG_SECONDS)
        r->watcher->on_estimate(r->watcher->user, r->tasks.n, r->tokens, seconds);
}

/* ---- Computing ---- */

static void on_done(void *user, outcome *result)
{
    task *t = user;
    t->computed = *result;
    sem_post(t->finished);
}

static uint64_t tokens_computed(engine *e)
{
    engine_stats stats = engine_get_stats(e);
    return stats.prefill_tokens + stats.decode_tokens + stats.cache_hit_tokens;
}

static bool wait_briefly(sem_t *finished)
{
    struct timespec until = clock_deadline(CLOCK_REALTIME, POLL_SECONDS);
    return sem_timedwait(finished, &until) == 0;
}

static void compute(run *r)
{
    sem_t finished;
    sem_init(&finished, 0, 0);
    size_t running = 0;
    uint64_t before = tokens_computed(r->engine);
    engine_hold(r->engine, true);
    for (size_t i = 0; i < r->tasks.n; i++) {
        task *t = &r->tasks.at[i];
        t->finished = &finished;
        submission s = {.job = &t->request.job,
                        .proposed = &t->proposed,
                        .generate_on = true,
                        .open_ended = t->request.delivery.open_ended,
                        .on_done = on_done,
                        .user = t};
        running += engine_submit(r->engine, &s, NULL, &t->computed.error) == OK;
    }
    engine_hold(r->engine, false);
    while (running) {
        size_t done = tokens_computed(r->engine) - before; /* new answers may outrun the guess */
        r->watcher->on_progress(r->watcher->user, done, MAX(r->tokens, done + 1));
        running -= wait_briefly(&finished);
    }
    sem_destroy(&finished);
}

static void explain(json_t *first_diff, const outcome *o, const vocab *v, int32_t vocab_size)
{
    size_t index, position;
    if (!first_diff_place(first_diff, &index, &position) || index >= o->choices.n)
        return;
    const row_trace *rows = &o->choices.at[index].rows;
    if (position < rows->margins.n)
        first_diff_set_margin(first_diff, rows->margins.at[position]);
    static const char *const sides[] = {"recorded", "computed"};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        json_t *side = json_member(first_diff, sides[i]);
        json_int_t token = json_integer_value(json_member(side, "token"));
        if (side && token >= 0 && token < vocab_size)
            json_object_set_new(side, "text", json_string_lossy(vocab_bytes(v, (int32_t)token)));
    }
}

static void conclude(const run *r, const task *t)
{
    golden_item *item = t->item;
    item->error = t->computed.error;
    if (item->error.code != OK)
        return;
    buf output = {0};
    output_write(&output, &t->request, &t->computed);
    if (answer_add_outcome(item->answer, &t->request.job, &t->computed, buf_span(&output),
                           &item->error) == OK)
        item->first_diff = first_diff_find(item->recorded, item->answer);
    explain(item->first_diff, &t->computed, r->local->model->vocab, t->request.job.model.vocab);
    buf_free(&output);
}

status golden_run_local(golden_plan *plan, const golden_engine *local,
                        const golden_watcher *watcher, json_t **runtime, diag *err)
{
    run r = {.plan = plan, .local = local, .watcher = watcher, .engine = local->model->engine};
    buf manifest = {0};
    manifest_write(&manifest, local->model, local->container);
    status s = json_parse(buf_span(&manifest), 0, &r.manifest, err);
    buf_free(&manifest);
    TRY(s);
    *runtime = runtime_note(r.manifest);

    for (size_t i = 0; i < plan->items.n; i++)
        if (golden_item_is_due(&plan->items.at[i]))
            add_task(&r, &plan->items.at[i]);
    estimate(&r);
    compute(&r);
    for (size_t i = 0; i < r.tasks.n; i++) {
        task *t = &r.tasks.at[i];
        conclude(&r, t);
        outcome_free(&t->proposed);
        outcome_free(&t->computed);
        api_request_free(&t->request);
    }
    vec_free(&r.tasks);
    json_decref(r.manifest);
    return OK;
}
