#include "replay/golden/local.h"

#include "replay/golden/answer.h"
#include "replay/golden/pooled.h"
#include "replay/runner.h"
#include "request/footprint.h"
#include "request/output.h"

static const double POLL_SECONDS = 0.1;

/* What a case takes: of JSON once it is answered, and beside its request's footprint until then. */
enum { ANSWER_BYTES = 6 << 10, ANSWER_TOKEN_BYTES = 96, TASK_BYTES = 16 << 10 };

typedef struct {
    golden_item *item;
    api_request request;
    job measured; /* the request's, whose arrays it borrows, with each token's logprob */
    outcome proposed;
    rerun again;
} task;

typedef struct {
    const golden_check *check;
    const loaded_model *model;
    container_image container;
    bool changed_only;
    engine *engine;
    json_t *manifest;
    VEC(task *) tasks;
    size_t cases, tokens; /* that are due */
} run;

/* ---- Jobs ---- */

/* A container or a CUDA version changes no bit, and a runner is seldom the one that serves. Where
 * the model pools, the policy may name that of another step. */
static status check_requirements(const run *r, const policy *p, diag *err)
{
    model_labels labels;
    policy_runtime runtime = provenance_runtime(r->model, r->container, &labels);
    const json_t *required = json_member(policy_resolved(p), "require");
    runtime.container = json_member_text(required, "container");
    runtime.cuda = json_member_text(required, "cuda");
    if (arch_pools(&r->model->model->arch)) {
        runtime.model_digest = json_member_text(required, "model_digest");
        runtime.adapter_digest = json_member_text(required, "adapter_digest");
    }
    return policy_check_runtime(p, &runtime, err);
}

static status make_job(const run *r, golden_item *item, api_request *out)
{
    int32_t positions = engine_context(r->engine);
    request_context context = {.dialect = item->asked->dialect,
                               .clock_ms = item->date_ms,
                               .policy = item->policy,
                               .drawn_seed = r->check->expected.seed,
                               .limits.context = positions};
    policy_template_clock(item->policy, &context.clock_ms);
    if (context.dialect->converses)
        context.chat_template = r->check->chat_template;
    answer_pin_origin(item->answer, r->manifest);
    answer_pin_template(item->answer, context.chat_template);
    answer_pin_policy(item->answer, policy_id(item->policy), policy_digest(item->policy));
    TRY(check_requirements(r, item->policy, &item->error));

    TRY(api_request_make(r->model->front, item->asked->body, &context, out, &item->error));
    answer_pin_job(item->answer, &out->job, positions);
    return OK;
}

/* The request counts too, since it says how a job's tokens become a message. */
static bool is_unchanged(const run *r, const golden_item *item)
{
    return !item->is_new && answers_share(item->recorded, item->answer, "job") &&
           answers_share(item->recorded, item->answer, "request") &&
           !answers_differ_in_template(item->recorded, item->answer) &&
           answers_share(item->recorded, item->answer, "model") &&
           answers_share(item->recorded, item->answer, "arithmetic") &&
           answers_share(r->check->expected.recorded_with, r->manifest, "executable");
}

/* A sweep cannot generate. So that it can still name the token at which an answer now goes on past
 * its record, each choice gets one more to differ from. */
static void bound_for_sweep(task *t)
{
    const job *j = &t->request.job;
    while (t->proposed.choices.n < job_choices(j))
        vec_push(&t->proposed.choices, (choice){0});
    size_t longest = 0;
    vec_foreach (choice, c, &t->proposed.choices) {
        vec_push(&c->rows.tokens, 0);
        longest = MAX(longest, c->rows.tokens.n);
    }
    api_request bounded = t->request;
    bounded.job.stop.max_tokens = MIN(j->stop.max_tokens, (int32_t)longest);
    t->again.generate_on = false;
    t->again.callers_bytes = TASK_BYTES + running_footprint(&bounded, 0);
}

static void task_free(task *t)
{
    if (!t)
        return;
    outcome_free(&t->proposed);
    outcome_free(&t->again.computed);
    api_request_free(&t->request);
    free(t);
}

static void propose_tokens(const run *r, task *t)
{
    t->proposed = answer_proposal(t->item->recorded, t->request.job.model.vocab);
    t->measured = t->request.job;
    t->measured.logprobs = MAX(t->measured.logprobs, 0);
    t->again = (rerun){&t->measured, &t->proposed, .generate_on = true,
                       .open_ended = t->request.delivery.open_ended};
    if (engine_sweeps(r->engine))
        bound_for_sweep(t);
}

static void prepare(const run *r, task *t)
{
    golden_item *item = t->item;
    if (arch_pools(&t->request.job.model))
        t->again = (rerun){&t->request.job, NULL, .generate_on = true,
                           .callers_bytes = TASK_BYTES + running_footprint(&t->request, 0)};
    else
        propose_tokens(r, t);
    item->error = (diag){0};
    item->skipped = r->changed_only && is_unchanged(r, item);
    /* The front end has checked all but this machine's room, which says nothing of the answer. */
    if (!item->skipped && rerun_check(&t->again, r->engine, &item->error) != OK)
        item->error.code = ERR_UNAVAILABLE;
}

/* NULL if there is nothing to compute. */
static task *task_new(const run *r, golden_item *item)
{
    task *t = mem_new(1, sizeof *t);
    t->item = item;
    json_decref(item->answer);
    item->answer = answer_new(item->asked->body);
    bool can_run = item->recorded || !engine_sweeps(r->engine);
    if (make_job(r, item, &t->request) == OK && can_run)
        prepare(r, t);
    if (can_run && golden_item_is_due(item))
        return t;
    task_free(t);
    return NULL;
}

/* Sweeps make each task again in its turn, since there may be no memory for all. */
static void list_tasks(run *r)
{
    vec_foreach (golden_item, item, &r->check->roster.items) {
        task *t = golden_item_is_due(item) ? task_new(r, item) : NULL;
        r->cases += t != NULL;
        r->tokens += t ? golden_item_tokens(item) : 0;
        if (t && !engine_sweeps(r->engine))
            vec_push(&r->tasks, t);
        else
            task_free(t);
    }
}

/* ---- Computing ---- */

static void conclude(const run *r, task *t)
{
    golden_item *item = t->item;
    item->error = t->again.computed.error;
    if (item->error.code != OK)
        return;
    vec_foreach (choice, c, &t->again.computed.choices)
        if (c->finish == FINISH_DIVERGED || c->finish == FINISH_CANCELLED) {
            c->finish = FINISH_CANCELLED;
            item->is_cut_short = true;
        }
    buf output = {0};
    output_write(&output, &t->request, &t->again.computed);
    if (answer_add_outcome(item->answer, &t->request.job, &t->again.computed, buf_span(&output),
                           &item->error) == OK)
        item->first_diff = answer_difference(item->recorded, item->answer);
    difference_explain(&item->first_diff, &t->again.computed, r->model->vocab);
    buf_free(&output);
}

static void conclude_tasks(run *r)
{
    vec_foreach (task *, t, &r->tasks) {
        conclude(r, *t);
        task_free(*t);
    }
    vec_free(&r->tasks);
}

static uint64_t tokens_computed(engine *e)
{
    engine_stats stats = engine_get_stats(e);
    return stats.prefill_tokens + stats.decode_tokens + stats.cache_hit_tokens;
}

static void compute_together(run *r)
{
    double seconds =
        rerun_estimate(r->engine, &r->model->model->arch, r->tokens, GOLDEN_LONG_SECONDS);
    if (seconds >= GOLDEN_LONG_SECONDS)
        r->check->on_estimate(r->cases, r->tokens, seconds);
    uint64_t before = tokens_computed(r->engine);
    engine_hold(r->engine, true);
    vec_foreach (task *, t, &r->tasks)
        rerun_start(&(*t)->again, r->engine);
    engine_hold(r->engine, false);
    for (size_t ended = 0; ended < r->tasks.n;) {
        size_t done = tokens_computed(r->engine) - before; /* new answers may outrun the guess */
        r->check->on_progress("tokens", done, MAX(r->tokens, done + 1));
        ended += rerun_await(&r->tasks.at[ended]->again, POLL_SECONDS);
    }
    conclude_tasks(r);
}

/* Adds their tokens to *done. */
static void sweep_tasks(run *r, size_t *done)
{
    size_t tokens = 0;
    vec_foreach (task *, t, &r->tasks)
        tokens += golden_item_tokens((*t)->item);
    engine_depart(r->engine);
    for (size_t ended = 0; ended < r->tasks.n;) {
        size_t now = *done + (size_t)(engine_sweep_progress(r->engine) * (double)tokens);
        r->check->on_progress("tokens", MIN(now, r->tokens - 1), r->tokens);
        ended += rerun_await(&r->tasks.at[ended]->again, POLL_SECONDS);
    }
    *done += tokens;
    conclude_tasks(r);
}

static void compute_in_sweeps(run *r)
{
    if (r->cases)
        r->check->on_estimate(r->cases, r->tokens,
                              engine_sweep_seconds(r->engine, (double)r->tokens, (double)r->cases));
    size_t done = 0;
    vec_foreach (golden_item, item, &r->check->roster.items) {
        task *t = golden_item_is_due(item) ? task_new(r, item) : NULL;
        if (!t)
            continue;
        while (!rerun_board(&t->again, r->engine))
            sweep_tasks(r, &done);
        rerun_start(&t->again, r->engine);
        vec_push(&r->tasks, t);
    }
    sweep_tasks(r, &done);
}

void golden_configure_local(const golden_check *c, engine_config *config)
{
    config->backend.arithmetic = c->arithmetic;
    if (!c->accepting)
        config->sweep = c->level >= LEVEL_TEXT ? SWEEP_IF_NEEDED : SWEEP_IF_TIGHT;
    vec_foreach (const golden_item, item, &c->roster.items) {
        const json_t *prompt = json_member(item->recorded, "prompt_tokens");
        size_t output = answer_tokens(item->recorded) - (size_t)json_integer_value(prompt);
        config->callers_memory +=
            ANSWER_BYTES + ANSWER_TOKEN_BYTES * output + pooled_bytes(item->recorded);
    }
}

static void add_to_work(golden_check *c, const char *text)
{
    char *both = str_format("%s %s", digest_hex(c->work).text, text);
    c->work = sha256(span_of(both));
    free(both);
}

status golden_run_local(golden_check *c, const loaded_model *m, container_image container,
                        bool changed_only, diag *err)
{
    /* Else a report left by a check of another model would merge with this one's. */
    add_to_work(c, digest_hex(loaded_model_digest(m)).text);
    if (c->chat_template)
        add_to_work(c, c->chat_template);

    weight_summary weights;
    TRY(loaded_model_summarise(m, &weights, err));
    golden_file_name_model(&c->expected, digest_label(loaded_model_digest(m)).text,
                           loaded_model_name(m), weights.format);

    run r = {c, m, container, changed_only, .engine = m->engine};
    buf manifest = {0};
    manifest_write(&manifest, m, container);
    status s = json_parse(buf_span(&manifest), 0, &r.manifest, err);
    buf_free(&manifest);
    TRY(s);
    c->runtime = runtime_note(r.manifest);

    list_tasks(&r);
    if (engine_sweeps(r.engine)) {
        compute_in_sweeps(&r);
        engine_shortfall(r.engine, &c->shortfall);
    } else {
        compute_together(&r);
    }
    json_decref(r.manifest);
    return OK;
}
