#include "replay/replay.h"

#include <malloc.h>
#include <sys/queue.h>

#include "audit/record/record.h"
#include "base/json_read.h"
#include "engine/schedule/boarding.h"
#include "replay/replay_case.h"
#include "replay/runner.h"

/* The window: enough to fill every step, in memory that does not grow with the selection. */
enum { WINDOW_RECEIPTS = 512, WINDOW_BYTES = 32 << 20 };

static const double POLL_SECONDS = 0.1;

typedef struct {
    size_t receipts, tokens;
} amount;

typedef struct entry {
    replay_case c;
    rerun again;
    size_t bytes, tokens;
    bool started;
    STAILQ_ENTRY(entry) next;
} entry;

/* The engine for the receipts in hand, or the reason that they have none. */
typedef struct {
    char *model_digest, *arithmetic, *source; /* NULL before the first receipt */
    arch architecture;
    loaded_model loaded;
    diag failure;
    buf manifest_text;
    json_t *manifest;
    amount expected;
    size_t tokens_given;
    bool is_estimated;
} rig;

struct replayer {
    replay_config config;
    rig current;
    STAILQ_HEAD(, entry) window;
    size_t receipts, bytes;
    amount coming;
    bool is_abandoned;
    size_t shortfall;
    diag why_short;
};

/* ---- The window ---- */

/* NULL unless there is one that sweeps. */
static engine *sweeper(const replayer *r)
{
    engine *e = r->current.loaded.engine;
    return e && engine_sweeps(e) ? e : NULL;
}

static void give_oldest(replayer *r)
{
    entry *e = STAILQ_FIRST(&r->window);
    STAILQ_REMOVE_HEAD(&r->window, next);
    r->receipts--;
    r->bytes -= e->bytes;
    r->current.tokens_given += e->tokens;
    while (!rerun_await(&e->again, 1)) {
    }
    e->c.computed = e->again.computed;
    e->c.result.is_swept = sweeper(r) != NULL;
    if (e->started && !r->is_abandoned)
        case_judge_outcome(&e->c, r->current.loaded.vocab);
    if (!r->is_abandoned)
        r->config.on_result(r->config.user, &e->c.result);
    case_free(&e->c);
    free(e);
}

static void enter(replayer *r, entry *e)
{
    STAILQ_INSERT_TAIL(&r->window, e, next);
    r->receipts++;
    r->bytes += e->bytes;
    while ((!sweeper(r) && (r->receipts >= WINDOW_RECEIPTS || r->bytes > WINDOW_BYTES)) ||
           (r->receipts && rerun_await(&STAILQ_FIRST(&r->window)->again, 0)))
        give_oldest(r);
}

static void tell_estimate(replayer *r, sweep_load first)
{
    rig *g = &r->current;
    const sweep_watcher *w = &r->config.watcher;
    amount all = {MAX(g->expected.receipts, first.jobs), MAX(g->expected.tokens, first.tokens)};
    if (!g->is_estimated && w->on_estimate)
        w->on_estimate(w->user, all.receipts, all.tokens,
                       engine_sweep_seconds(sweeper(r), (double)all.tokens, (double)all.receipts));
    g->is_estimated = true;
}

/* Whether to go on, when that share of the window's tokens is done. */
static bool tell_progress(const replayer *r, size_t tokens, double share)
{
    const rig *g = &r->current;
    const sweep_watcher *w = &r->config.watcher;
    return !w->on_progress ||
           w->on_progress(w->user, g->tokens_given + (size_t)(share * (double)(tokens - 1)),
                          MAX(g->expected.tokens, g->tokens_given + tokens));
}

/* Returns once every receipt in the window has been computed, or cancelled. */
static void sweep_window(replayer *r)
{
    engine *sweeping = sweeper(r);
    size_t tokens = 0;
    entry *e;
    STAILQ_FOREACH(e, &r->window, next)
    tokens += e->tokens;
    sweep_load load = engine_depart(sweeping);
    if (!load.jobs)
        return;
    tell_estimate(r, load);
    STAILQ_FOREACH(e, &r->window, next)
    {
        while (!r->is_abandoned && !rerun_await(&e->again, POLL_SECONDS))
            r->is_abandoned = !tell_progress(r, tokens, engine_sweep_progress(sweeping));
        rerun_cancel(&e->again, sweeping);
    }
}

void replayer_drain(replayer *r)
{
    if (sweeper(r))
        sweep_window(r);
    while (r->receipts)
        give_oldest(r);
}

/* A sweep leaves room for a receipt's parsed records, its job twice, and its text. */
static void make_room(replayer *r, entry *e)
{
    enum { RECORD_BYTES = 40 << 10, COPIES = 8 };
    const audit_receipt *receipt = e->c.result.receipt;
    e->again.callers_bytes =
        RECORD_BYTES +
        (receipt ? COPIES * (e->bytes + receipt->context.n + receipt->manifest.n) : 0);
    if (sweeper(r) && e->again.job)
        e->again.callers_bytes += boarding_parse_bytes(receipt->request);
    while (sweeper(r) && !rerun_board(&e->again, sweeper(r)))
        replayer_drain(r);
}

/* ---- The engine ---- */

size_t replayer_shortfall(const replayer *r, diag *why)
{
    size_t least = sweeper(r) ? engine_shortfall(sweeper(r), why) : 0;
    if (least < r->shortfall)
        *why = r->why_short;
    return MAX(least, r->shortfall);
}

static void rig_clear(replayer *r)
{
    rig *g = &r->current;
    diag why = {0};
    r->shortfall = replayer_shortfall(r, &why);
    r->why_short = why;
    loaded_model_close(&g->loaded);
    json_decref(g->manifest);
    buf_free(&g->manifest_text);
    free(g->model_digest);
    free(g->arithmetic);
    free(g->source);
    *g = (rig){0};
    malloc_trim(0);
}

static const char *model_digest_of(const audit_receipt *receipt)
{
    return predicate_text(receipt->predicate, "model", "digest");
}

static const char *arithmetic_of(const audit_receipt *receipt)
{
    return predicate_text(receipt->predicate, "arithmetic", NULL);
}

/* Another source may hold a model that this one lacked. */
static bool rig_suits(const rig *g, const replay_case *c)
{
    const audit_receipt *receipt = c->result.receipt;
    return g->model_digest && strcmp(g->model_digest, model_digest_of(receipt)) == 0 &&
           strcmp(g->arithmetic, arithmetic_of(receipt)) == 0 &&
           arch_equal(&g->architecture, &c->job.model) &&
           (g->loaded.engine || strcmp(g->source, receipt->source) == 0);
}

static status load_folder(void *context, const model_location *at, diag *err)
{
    replayer *r = context;
    engine_config config = r->config.engine;
    config.backend.arithmetic = r->current.arithmetic;
    config.sweep = SWEEP_IF_TIGHT;
    return loaded_model_open_as(at, &r->current.architecture, &config, &r->current.loaded, err);
}

static status rig_open(replayer *r, const replay_case *c, diag *err)
{
    const audit_receipt *receipt = c->result.receipt;
    rig *g = &r->current;
    *g = (rig){.model_digest = str_copy(model_digest_of(receipt)),
               .arithmetic = str_copy(arithmetic_of(receipt)),
               .source = str_copy(receipt->source),
               .architecture = c->job.model,
               .expected = r->coming};
    if (!profile_named(g->arithmetic))
        return diag_set(err, ERR_UNAVAILABLE,
                        "the arithmetic \"%.40s\" is unknown to this release; use a later one",
                        g->arithmetic);
    TRY(receipt_model_search(receipt, &r->config.places, load_folder, r, err));
    manifest_write(&g->manifest_text, &g->loaded, r->config.container);
    return json_parse(buf_span(&g->manifest_text), 0, &g->manifest, err);
}

/* ---- Receipts ---- */

static void start(const rig *g, entry *e)
{
    replay_result *result = &e->c.result;
    result->runtime = buf_span(&g->manifest_text);
    result->provenance = manifest_compare(e->c.manifest, g->manifest);
    e->started = rerun_start(&e->again, g->loaded.engine) == OK;
    if (!e->started)
        replay_verdict_set(&result->verdicts[ON_BITS], VERDICT_UNCHECKED, "%s",
                           e->again.computed.error.message);
    case_judge_request(&e->c, &g->loaded);
}

static bool lists_its_model(replay_result *result)
{
    diag err;
    status s = receipt_model_check(result->receipt, &err);
    if (s != OK)
        replay_verdict_set(&result->verdicts[ON_RECORD], VERDICT_FAIL, "%s", err.message);
    return s == OK;
}

/* Gives it a job to run again, unless its verdicts say why not. */
static status examine(replayer *r, entry *e, diag *err)
{
    rig *g = &r->current;
    if (!case_read(&e->c) || !lists_its_model(&e->c.result))
        return OK;
    if (!rig_suits(g, &e->c)) {
        replayer_drain(r);
        rig_clear(r);
        if (rig_open(r, &e->c, err) != OK)
            g->failure = *err;
    }
    if (g->failure.code == OK) {
        e->again = (rerun){.job = &e->c.job, .recorded = &e->c.trace.outcome};
        return OK;
    }
    replay_verdict_set(&e->c.result.verdicts[ON_BITS], VERDICT_UNCHECKED, "%s", g->failure.message);
    *err = g->failure;
    return err->code == ERR_BAD_INPUT ? ERR_BAD_INPUT : OK;
}

size_t receipt_tokens(const json_t *predicate)
{
    const json_t *usage = json_member(predicate, "usage");
    return (size_t)1 + (uint32_t)json_integer_value(json_member(usage, "prompt_tokens")) +
           (uint32_t)json_integer_value(json_member(usage, "completion_tokens"));
}

void replayer_expect(replayer *r, size_t receipts, size_t tokens)
{
    r->coming = (amount){receipts, tokens};
}

status replayer_add(replayer *r, audit_receipt *receipt, diag *err)
{
    entry *e = mem_new(1, sizeof *e);
    e->c.result.id = str_copy(receipt->id);
    e->c.result.receipt = receipt;
    e->bytes = receipt->request.n + receipt->job.n + receipt->trace.n + receipt->output.n;
    e->tokens = receipt_tokens(receipt->predicate);
    status s = examine(r, e, err);
    make_room(r, e);
    if (e->again.job)
        start(&r->current, e);
    enter(r, e);
    return s;
}

void replayer_add_unverified(replayer *r, const char *id, const diag *why)
{
    entry *e = mem_new(1, sizeof *e);
    e->c.result.id = str_copy(id);
    replay_verdict_set(&e->c.result.verdicts[ON_RECORD],
                       why->code == ERR_CHECK_FAILED ? VERDICT_FAIL : VERDICT_UNCHECKED, "%s",
                       why->message);
    make_room(r, e);
    enter(r, e);
}

replayer *replayer_new(const replay_config *config)
{
    replayer *r = mem_new(1, sizeof *r);
    r->config = *config;
    STAILQ_INIT(&r->window);
    return r;
}

void replayer_free(replayer *r)
{
    if (!r)
        return;
    replayer_drain(r);
    rig_clear(r);
    free(r);
}
