#include "replay/replay.h"

#include <sys/queue.h>

#include "audit/record/record.h"
#include "base/json_read.h"
#include "replay/replay_case.h"
#include "replay/runner.h"

/* The window: enough to fill every step, in memory that does not grow with the selection. */
enum { WINDOW_RECEIPTS = 512, WINDOW_BYTES = 32 << 20 };

typedef struct entry {
    replay_case c;
    rerun again;
    size_t bytes;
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
} rig;

struct replayer {
    replay_config config;
    rig current;
    STAILQ_HEAD(, entry) window;
    size_t receipts, bytes;
};

/* ---- The window ---- */

static void give_oldest(replayer *r)
{
    entry *e = STAILQ_FIRST(&r->window);
    STAILQ_REMOVE_HEAD(&r->window, next);
    r->receipts--;
    r->bytes -= e->bytes;
    while (!rerun_await(&e->again, 1)) {
    }
    e->c.computed = e->again.computed;
    if (e->started)
        case_judge_outcome(&e->c, r->current.loaded.vocab);
    r->config.on_result(r->config.user, &e->c.result);
    case_free(&e->c);
    free(e);
}

static void enter(replayer *r, entry *e)
{
    STAILQ_INSERT_TAIL(&r->window, e, next);
    r->receipts++;
    r->bytes += e->bytes;
    while (r->receipts >= WINDOW_RECEIPTS || r->bytes > WINDOW_BYTES ||
           (r->receipts && rerun_await(&STAILQ_FIRST(&r->window)->again, 0)))
        give_oldest(r);
}

void replayer_drain(replayer *r)
{
    while (r->receipts)
        give_oldest(r);
}

/* ---- The engine ---- */

static void rig_clear(rig *g)
{
    loaded_model_close(&g->loaded);
    json_decref(g->manifest);
    buf_free(&g->manifest_text);
    free(g->model_digest);
    free(g->arithmetic);
    free(g->source);
    *g = (rig){0};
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

static status load_folder(void *context, const char *folder, const model_files *files, diag *err)
{
    replayer *r = context;
    engine_config config = r->config.engine;
    config.backend.arithmetic = r->current.arithmetic;
    return loaded_model_open_listed(folder, files, &r->current.architecture, &config,
                                    &r->current.loaded, err);
}

static status rig_open(replayer *r, const replay_case *c, diag *err)
{
    const audit_receipt *receipt = c->result.receipt;
    rig *g = &r->current;
    *g = (rig){.model_digest = str_copy(model_digest_of(receipt)),
               .arithmetic = str_copy(arithmetic_of(receipt)),
               .source = str_copy(receipt->source),
               .architecture = c->job.model};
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
    e->again = (rerun){.job = &e->c.job, .recorded = &e->c.trace.outcome};
    e->started = rerun_start(&e->again, g->loaded.engine) == OK;
    if (!e->started)
        replay_verdict_set(&result->verdicts[ON_BITS], VERDICT_UNCHECKED, "%s",
                           e->again.computed.error.message);
    case_judge_request(&e->c, &g->loaded);
}

static bool lists_its_model(replay_result *result)
{
    model_files files;
    diag err;
    status s = receipt_model_files(result->receipt, &files, &err);
    vec_free(&files);
    if (s != OK)
        replay_verdict_set(&result->verdicts[ON_RECORD], VERDICT_FAIL, "%s", err.message);
    return s == OK;
}

static status examine(replayer *r, entry *e, diag *err)
{
    rig *g = &r->current;
    if (!case_read(&e->c) || !lists_its_model(&e->c.result))
        return OK;
    if (!rig_suits(g, &e->c)) {
        replayer_drain(r);
        rig_clear(g);
        if (rig_open(r, &e->c, err) != OK)
            g->failure = *err;
    }
    if (g->failure.code == OK) {
        start(g, e);
        return OK;
    }
    replay_verdict_set(&e->c.result.verdicts[ON_BITS], VERDICT_UNCHECKED, "%s", g->failure.message);
    *err = g->failure;
    return err->code == ERR_BAD_INPUT ? ERR_BAD_INPUT : OK;
}

status replayer_add(replayer *r, audit_receipt *receipt, diag *err)
{
    entry *e = mem_new(1, sizeof *e);
    e->c.result.id = str_copy(receipt->id);
    e->c.result.receipt = receipt;
    e->bytes = receipt->request.n + receipt->job.n + receipt->trace.n + receipt->output.n;
    status s = examine(r, e, err);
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
    rig_clear(&r->current);
    free(r);
}
