#include "replay/replay.h"

#include <semaphore.h>
#include <sys/queue.h>

#include "audit/record/record.h"
#include "base/json_read.h"
#include "replay/replay_case.h"

/* The window: enough to fill every step, in memory that does not grow with the selection. */
enum { WINDOW_RECEIPTS = 512, WINDOW_BYTES = 32 << 20 };

typedef struct entry {
    replay_case c;
    job bounded; /* what the engine runs; it shares the case's arrays */
    size_t bytes;
    bool computing;
    sem_t computed;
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
} bench;

struct replayer {
    replay_config config;
    bench bench;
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
    if (e->computing) {
        while (sem_wait(&e->computed) != 0) { /* a signal */
        }
        case_judge_outcome(&e->c, r->bench.loaded.vocab);
    }
    r->config.on_result(r->config.user, &e->c.result);
    case_free(&e->c);
    sem_destroy(&e->computed);
    free(e);
}

static bool oldest_is_ready(replayer *r)
{
    entry *e = STAILQ_FIRST(&r->window);
    int posted = 0;
    return e && (!e->computing || (sem_getvalue(&e->computed, &posted) == 0 && posted));
}

static entry *entry_new(const char *id)
{
    entry *e = mem_new(1, sizeof *e);
    sem_init(&e->computed, 0, 0);
    e->c.result.id = str_copy(id);
    return e;
}

static void enter(replayer *r, entry *e)
{
    STAILQ_INSERT_TAIL(&r->window, e, next);
    r->receipts++;
    r->bytes += e->bytes;
    while (r->receipts >= WINDOW_RECEIPTS || r->bytes > WINDOW_BYTES || oldest_is_ready(r))
        give_oldest(r);
}

void replayer_drain(replayer *r)
{
    while (r->receipts)
        give_oldest(r);
}

/* ---- The engine ---- */

static void bench_clear(bench *b)
{
    loaded_model_close(&b->loaded);
    json_decref(b->manifest);
    buf_free(&b->manifest_text);
    free(b->model_digest);
    free(b->arithmetic);
    free(b->source);
    *b = (bench){0};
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
static bool bench_suits(const bench *b, const replay_case *c)
{
    const audit_receipt *receipt = c->result.receipt;
    return b->model_digest && strcmp(b->model_digest, model_digest_of(receipt)) == 0 &&
           strcmp(b->arithmetic, arithmetic_of(receipt)) == 0 &&
           arch_equal(&b->architecture, &c->job.model) &&
           (b->loaded.engine || strcmp(b->source, receipt->source) == 0);
}

static status load_folder(void *context, const char *folder, const model_files *files, diag *err)
{
    replayer *r = context;
    engine_config config = r->config.engine;
    config.backend.arithmetic = r->bench.arithmetic;
    return loaded_model_open_listed(folder, files, &r->bench.architecture, &config,
                                    &r->bench.loaded, err);
}

static status bench_open(replayer *r, const replay_case *c, diag *err)
{
    const audit_receipt *receipt = c->result.receipt;
    bench *b = &r->bench;
    *b = (bench){.model_digest = str_copy(model_digest_of(receipt)),
                 .arithmetic = str_copy(arithmetic_of(receipt)),
                 .source = str_copy(receipt->source),
                 .architecture = c->job.model};
    if (!profile_named(b->arithmetic))
        return diag_set(err, ERR_UNAVAILABLE,
                        "the arithmetic \"%.40s\" is unknown to this release; use a later one",
                        b->arithmetic);
    TRY(receipt_model_search(receipt, &r->config.places, load_folder, r, err));
    manifest_write(&b->manifest_text, &b->loaded, r->config.container);
    return json_parse(buf_span(&b->manifest_text), 0, &b->manifest, err);
}

/* ---- Receipts ---- */

static void on_computed(void *user, outcome *result)
{
    entry *e = user;
    e->c.computed = *result;
    sem_post(&e->computed);
}

/* A job may allow far more tokens than it used, and more than this machine's KV cache holds. One
 * past the longest recorded choice gives the same rows, and still shows an answer cut short. */
static job bounded_job(const replay_case *c)
{
    size_t longest = 0;
    for (size_t i = 0; i < c->trace.outcome.choices.n; i++)
        longest = MAX(longest, c->trace.outcome.choices.at[i].rows.tokens.n);
    job bounded = c->job;
    bounded.stop.max_tokens = MIN(bounded.stop.max_tokens, (int32_t)longest + 1);
    bounded.stop.min_tokens = MIN(bounded.stop.min_tokens, bounded.stop.max_tokens);
    return bounded;
}

static void start(const bench *b, entry *e)
{
    replay_result *result = &e->c.result;
    result->runtime = buf_span(&b->manifest_text);
    result->provenance = manifest_compare(e->c.manifest, b->manifest);
    e->bounded = bounded_job(&e->c);
    submission s = {
        .job = &e->bounded, .proposed = &e->c.trace.outcome, .on_done = on_computed, .user = e};
    diag err;
    e->computing = engine_submit(b->loaded.engine, &s, NULL, &err) == OK;
    if (!e->computing)
        replay_verdict_set(&result->verdicts[ON_BITS], VERDICT_UNCHECKED, "%s", err.message);
    case_judge_request(&e->c, &b->loaded);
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
    bench *b = &r->bench;
    if (!case_read(&e->c) || !lists_its_model(&e->c.result))
        return OK;
    if (!bench_suits(b, &e->c)) {
        replayer_drain(r);
        bench_clear(b);
        if (bench_open(r, &e->c, err) != OK)
            b->failure = *err;
    }
    if (b->failure.code == OK) {
        start(b, e);
        return OK;
    }
    replay_verdict_set(&e->c.result.verdicts[ON_BITS], VERDICT_UNCHECKED, "%s", b->failure.message);
    *err = b->failure;
    return err->code == ERR_BAD_INPUT ? ERR_BAD_INPUT : OK;
}

status replayer_add(replayer *r, audit_receipt *receipt, diag *err)
{
    entry *e = entry_new(receipt->id);
    e->c.result.receipt = receipt;
    e->bytes = receipt->request.n + receipt->job.n + receipt->trace.n + receipt->output.n;
    status s = examine(r, e, err);
    enter(r, e);
    return s;
}

void replayer_add_unverified(replayer *r, const char *id, const diag *why)
{
    entry *e = entry_new(id);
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
    bench_clear(&r->bench);
    free(r);
}
