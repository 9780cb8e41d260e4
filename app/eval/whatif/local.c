#include "app/eval/whatif/local.h"

#include <malloc.h>

#include "app/eval/whatif/origin.h"
#include "app/eval/whatif/proposal.h"
#include "audit/record/record.h"
#include "engine/job/job_encoding.h"
#include "replay/runner.h"
#include "request/output.h"
#include "service/manifest.h"

static const double POLL_SECONDS = 0.1;

typedef struct {
    whatif_step *step;
    api_request request;
    proposal proposed;
    rerun again;
} task;

/* The engine for the steps in hand, or the reason that they have none. */
typedef struct {
    char *key;    /* the model and the arithmetic that were asked for; NULL at first */
    char *source; /* of the receipt that it was looked for from */
    loaded_model loaded;
    diag failure;
} rig;

struct local_runner {
    whatif_change *change;
    const engine_config *config;
    const model_places *places;
    rig current;
    origin original;
    uint64_t prefill_tokens, decode_tokens; /* of engines that are closed */

    VEC(task *) tasks; /* that are started, all on the current engine */
    size_t done;       /* of the batch */
    batch_watcher watcher;
};

/* ---- The engine ---- */

static void rig_close(local_runner *l)
{
    rig *g = &l->current;
    if (g->loaded.engine) {
        engine_stats stats = engine_get_stats(g->loaded.engine);
        l->prefill_tokens += stats.prefill_tokens;
        l->decode_tokens += stats.decode_tokens;
    }
    loaded_model_close(&g->loaded);
    free(g->key);
    free(g->source);
    *g = (rig){0};
    malloc_trim(0);
}

typedef struct {
    local_runner *runner;
    const char *arithmetic; /* the receipt's */
} loading_order;

/* Whether the device that the user named runs that profile. Left to itself, the CPU runs any. */
static bool device_runs(const backend_options *asked)
{
    if (!profile_named(asked->arithmetic))
        return false;
    if ((!asked->device || strcmp(asked->device, "auto") == 0) && !asked->isa)
        return true;
    backend b;
    diag cannot;
    bool runs = backend_open(asked, DTYPE_BF16, &b, &cannot) == OK;
    if (runs)
        backend_close(&b);
    return runs;
}

static status load_folder(void *context, const model_location *at, diag *err)
{
    const loading_order *order = context;
    engine_config config = *order->runner->config;
    if (!config.backend.arithmetic) {
        config.backend.arithmetic = order->arithmetic;
        if (!device_runs(&config.backend))
            config.backend.arithmetic = NULL;
    }
    return loaded_model_open(at, &config, &order->runner->current.loaded, err);
}

static status rig_load(local_runner *l, const whatif_step *s, diag *err)
{
    replacement *other = &l->change->models[s->job.model.head.type];
    const loaded_model *m = &l->current.loaded;
    loading_order order = {l, predicate_text(s->receipt->predicate, "arithmetic", NULL)};
    if (other->at.folder) {
        TRY(load_folder(&order, &other->at, err));
        other->digest = digest_label(loaded_model_digest(m));
        return OK;
    }
    TRY(receipt_model_search(s->receipt, l->places, load_folder, &order, err));
    if (m->front)
        return OK;
    return diag_set(err, ERR_UNAVAILABLE, "%s", m->front_error.message);
}

static char *key_for(const local_runner *l, const whatif_step *s)
{
    const char *named = l->change->models[s->job.model.head.type].name;
    const json_t *facts = s->receipt->predicate;
    return str_format("%s %s",
                      l->change->arithmetic ? "" : predicate_text(facts, "arithmetic", NULL),
                      named ? named : predicate_text(facts, "model", "digest"));
}

/* ---- A step ---- */

/* Of a policy's requirements, only the model says what the answer would be. */
static status check_required_model(const loaded_model *m, const policy *p, diag *err)
{
    const json_t *required = json_member(policy_resolved(p), "require");
    model_labels running = model_labels_of(m);
    policy_runtime runtime = {.mode = json_member_text(required, "mode"),
                              .arithmetic = json_member_text(required, "arithmetic"),
                              .model_digest = running.whole.text,
                              .base_digest = running.base.text,
                              .adapter_digest = m->adapter ? running.adapter.text : NULL,
                              .container = json_member_text(required, "container"),
                              .cuda = json_member_text(required, "cuda")};
    return policy_check_runtime(p, &runtime, err);
}

static bool is_own_model(const loaded_model *m, const whatif_step *s)
{
    return strcmp(digest_label(loaded_model_digest(m)).text,
                  predicate_text(s->receipt->predicate, "model", "digest")) == 0;
}

static status make_request(const local_runner *l, task *t, diag *err)
{
    whatif_step *s = t->step;
    const loaded_model *m = &l->current.loaded;
    request_context context = s->then.context;
    context.dialect = s->dialect;
    context.drawn_seed = s->job.sampling.seed;
    /* A recorded template stood in for that of the recorded model, and is no part of another. */
    if (s->dialect->converses && (l->change->chat_template || !is_own_model(m, s)))
        context.chat_template = l->change->chat_template;
    if (!l->change->policies || dialect_pools(s->dialect))
        return api_request_make(m->front, s->request, &context, &t->request, err);
    TRY(step_choose_policy(s, l->change->policies, context.caller, &context.policy, err));
    s->policy = str_copy(policy_id(context.policy));
    policy_template_clock(context.policy, &context.clock_ms);
    status made = check_required_model(m, context.policy, err);
    if (made == OK)
        made = api_request_make(m->front, s->request, &context, &t->request, err);
    policy_release(context.policy);
    return made;
}

static void note_caveats(local_runner *l, task *t)
{
    whatif_step *s = t->step;
    const loaded_model *m = &l->current.loaded;
    const json_t *facts = s->receipt->predicate;
    model_labels running;
    policy_runtime runtime = provenance_runtime(m, (container_image){0}, &running);
    bool is_own = is_own_model(m, s);
    s->caveats[CAVEAT_ARITHMETIC] =
        strcmp(runtime.arithmetic, predicate_text(facts, "arithmetic", NULL)) != 0;
    s->caveats[CAVEAT_FRONT_END] =
        !origin_holds(&l->original, s, is_own ? m->front : NULL, l->places);
    buf field = {0};
    s->is_replay = is_own && !s->caveats[CAVEAT_ARITHMETIC] &&
                   !job_difference(&s->job, &t->request.job, &field);
    buf_free(&field);
}

static void task_free(task *t)
{
    outcome_free(&t->proposed.tokens);
    outcome_free(&t->again.computed);
    api_request_free(&t->request);
    free(t);
}

static status task_start(local_runner *l, task *t, diag *err)
{
    TRY(make_request(l, t, err));
    note_caveats(l, t);
    bool generates = !arch_pools(&t->request.job.model);
    if (generates)
        t->proposed = proposal_for(&t->step->trace.outcome, &t->request);
    t->again = (rerun){&t->request.job, generates ? &t->proposed.tokens : NULL, .generate_on = true,
                       .open_ended = t->request.delivery.open_ended};
    if (rerun_start(&t->again, l->current.loaded.engine) == OK)
        return OK;
    /* The front end has checked all but this machine's room, which says nothing of the answer. */
    return diag_set(err, ERR_UNAVAILABLE, "%s", t->again.computed.error.message);
}

static void task_conclude(task *t)
{
    whatif_step *s = t->step;
    const outcome *computed = &t->again.computed;
    if (computed->error.code != OK) {
        step_fail(s, &computed->error);
        return;
    }
    output_write(&s->output, &t->request, computed);
    s->left = proposal_departure(&t->proposed, &s->trace.outcome, &t->request, computed);
}

/* ---- A batch ---- */

static void finish_tasks(local_runner *l)
{
    while (l->tasks.n) {
        rerun_await(&l->tasks.at[0]->again, POLL_SECONDS);
        size_t running = 0;
        vec_foreach (task *, t, &l->tasks) {
            if (!rerun_await(&(*t)->again, 0)) {
                l->tasks.at[running++] = *t;
                continue;
            }
            task_conclude(*t);
            task_free(*t);
            l->done++;
        }
        l->tasks.n = running;
        l->watcher.tell(l->watcher.user, l->done);
    }
}

/* Another source may hold a model that the last one lacked. */
static status rig_prepare(local_runner *l, const whatif_step *s, diag *err)
{
    rig *g = &l->current;
    char *key = key_for(l, s);
    if (g->key && strcmp(g->key, key) == 0 &&
        (g->failure.code == OK || strcmp(g->source, s->receipt->source) == 0)) {
        free(key);
        return OK;
    }
    finish_tasks(l);
    rig_close(l);
    *g = (rig){.key = key, .source = str_copy(s->receipt->source)};
    if (rig_load(l, s, err) == OK)
        return OK;
    g->failure = *err;
    bool is_named = l->change->models[s->job.model.head.type].at.folder != NULL;
    return is_named || err->code == ERR_BAD_INPUT ? err->code : OK;
}

static status take_step(local_runner *l, whatif_step *s, diag *err)
{
    TRY(rig_prepare(l, s, err));
    task *t = mem_new(1, sizeof *t);
    t->step = s;
    diag why = l->current.failure;
    if (why.code == OK && task_start(l, t, &why) == OK) {
        vec_push(&l->tasks, t);
        return OK;
    }
    step_fail(s, &why);
    task_free(t);
    return OK;
}

status local_run(local_runner *l, whatif_step *const *steps, size_t n, batch_watcher watcher,
                 diag *err)
{
    l->watcher = watcher;
    l->done = 0;
    for (size_t i = 0; i < n; i++) {
        if (!steps[i]->skipped)
            TRY(take_step(l, steps[i], err)); /* which leaves no task running, if it fails */
        l->done += steps[i]->skipped != SKIP_NONE;
    }
    finish_tasks(l);
    return OK;
}

local_runner *local_runner_new(whatif_change *change, const engine_config *config,
                               const model_places *places)
{
    local_runner *l = mem_new(1, sizeof *l);
    *l = (local_runner){.change = change, .config = config, .places = places};
    return l;
}

void local_runner_free(local_runner *l)
{
    if (!l)
        return;
    rig_close(l);
    origin_close(&l->original);
    vec_free(&l->tasks);
    free(l);
}

json_t *local_counters(const local_runner *l)
{
    engine *open = l->current.loaded.engine;
    engine_stats now = open ? engine_get_stats(open) : (engine_stats){0};
    uint64_t prefilled = l->prefill_tokens + now.prefill_tokens;
    uint64_t decoded = l->decode_tokens + now.decode_tokens;
    return json_pack("{sI, sI}", "prefill_tokens", (json_int_t)prefilled, "decode_tokens",
                     (json_int_t)decoded);
}
