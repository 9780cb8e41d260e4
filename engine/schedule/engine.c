/* The engine's thread, and its mailbox. */
#include <pthread.h>

#include "base/clock.h"
#include "base/device/cpu.h"
#include "base/thread.h"
#include "engine/blocks/weights.h"
#include "engine/schedule/boarding.h"
#include "engine/schedule/scheduler.h"

struct engine {
    scheduler scheduler; /* the thread's own */
    backend backend;
    arch arch;
    pthread_t thread;

    /* The boarding thread's own. */
    boarding boarding;
    double tokens_before, tokens_aboard;

    pthread_mutex_t lock; /* guards the rest, and is never held in a callback */
    pthread_cond_t mail;
    request_queue arrivals;
    VEC(engine_ticket) cancellations;
    engine_ticket last_ticket;
    bool held, closing;
    bytes_aboard aboard;
    engine_stats stats;
};

static void publish_stats(scheduler *s)
{
    engine *e = (engine *)s;
    engine_stats *now = &s->stats;
    sliding_usage sliding = state_sliding_usage(s->states);
    now->pages_in_use = now->pages - (uint64_t)state_pages_available(s->states);
    now->sliding_in_use = (uint64_t)sliding.in_use;
    now->sliding_touched = (uint64_t)sliding.touched;
    now->kv_bytes =
        now->pages_in_use * now->page_bytes + now->sliding_in_use * now->sliding_page_bytes;
    now->peak_kv_bytes = MAX(now->peak_kv_bytes, now->kv_bytes);
    now->gathers = forward_gathers(s->forward);
    now->snapshots = (uint64_t)state_snapshots(s->states);
    pthread_mutex_lock(&e->lock);
    e->stats = s->stats;
    pthread_mutex_unlock(&e->lock);
}

/* Cancels the n listed requests, or with `all`, every one. Requests are in order of tickets. */
static void cancel_requests(scheduler *s, engine_ticket *tickets, size_t n, bool all)
{
    sort_numbers(tickets, n);
    size_t i = 0;
    for (request *r = TAILQ_FIRST(&s->requests), *next; r && (all || i < n); r = next) {
        next = TAILQ_NEXT(r, queue);
        while (i < n && tickets[i] < r->ticket)
            i++;
        if (all || (i < n && tickets[i] == r->ticket))
            request_end(s, r, FINISH_CANCELLED, NULL);
    }
}

typedef enum { RUN, HOLD, CLOSE } order;

/* Takes in the mail. If `idle`, first waits until there is something to do. */
static order read_mail(engine *e, bool idle)
{
    scheduler *s = &e->scheduler;
    pthread_mutex_lock(&e->lock);
    while (idle && !e->closing && !e->cancellations.n && TAILQ_EMPTY(&e->arrivals) &&
           (e->held || TAILQ_EMPTY(&s->requests)))
        pthread_cond_wait(&e->mail, &e->lock);
    for (request *r; (r = TAILQ_FIRST(&e->arrivals));) {
        TAILQ_REMOVE(&e->arrivals, r, queue);
        scheduler_add(s, r);
    }
    __typeof__(e->cancellations) cancelled = e->cancellations;
    memset(&e->cancellations, 0, sizeof e->cancellations);
    s->aboard = e->aboard;
    order next = e->closing ? CLOSE : e->held ? HOLD : RUN;
    pthread_mutex_unlock(&e->lock);

    cancel_requests(s, cancelled.at, cancelled.n, next == CLOSE);
    vec_free(&cancelled);
    return next;
}

static void finish_step(scheduler *s, plan *p)
{
    diag failure;
    commit_step(s, p, forward_wait(s->forward, p->step, &failure) == OK ? NULL : &failure);
}

static void *engine_main(void *argument)
{
    engine *e = argument;
    scheduler *s = &e->scheduler;
    plan plans[DEVICE_MARKS] = {0}, *last = &plans[0], *next = &plans[1];
    cpu_set_ieee_mode();
    for (order now = RUN; now != CLOSE || last->step;) {
        if (last->step && !plan_can_overlap(s, last))
            finish_step(s, last);
        if (s->sweep)
            sweep_tidy(s);
        scheduler_check(s);
        publish_stats(s);
        now = read_mail(e, !last->step);
        if (now == RUN && !(s->sweep && sweep_on(s)))
            plan_step(s, next, last->step != NULL);
        publish_stats(s);
        if (next->step) {
            s->stats.overlapped_steps += last->step != NULL;
            next->started_at = clock_seconds();
            forward_start(s->forward, next->step);
        }
        if (last->step)
            finish_step(s, last);
        plan *emptied = last;
        last = next;
        next = emptied;
    }
    vec_free(&plans[0].spans);
    vec_free(&plans[1].spans);
    return NULL;
}

static void engine_free(engine *e)
{
    boarding_clear(&e->boarding);
    scheduler_close(&e->scheduler);
    backend_close(&e->backend);
    pthread_cond_destroy(&e->mail);
    pthread_mutex_destroy(&e->lock);
    free(e);
}

status engine_open_awaiting(const arch *a, const weight_source *weights, vocab_source *await,
                            void *user, const engine_config *config, engine **out, diag *err)
{
    TRY(arch_check(a, err));
    format_survey has;
    TRY(weights_survey(a, weights, NULL, &has, err));
    /* Rounding to bf16 is little beside what quantising has done. */
    bool precise = !has.quantised && (has.plain[DTYPE_F16] || has.plain[DTYPE_F32]);
    vec_free(&has.codes);
    engine *e = mem_new(1, sizeof *e);
    e->arch = *a;
    pthread_mutex_init(&e->lock, NULL);
    pthread_cond_init(&e->mail, NULL);
    TAILQ_INIT(&e->arrivals);
    status s = backend_open(&config->backend, precise ? DTYPE_F32 : DTYPE_BF16, &e->backend, err);
    if (s == OK)
        s = scheduler_open(&e->scheduler, a, weights, &e->backend, config, await, user, err);
    if (s == OK && e->scheduler.sweep)
        e->boarding = (boarding){.cargo.budget = sweep_budget_of(e->scheduler.sweep),
                                 .shares_prefixes = !engine_settings(e)->no_prefix_cache};
    e->scheduler.config.adapters.at = NULL; /* they were only borrowed */
    e->scheduler.publish_stats = publish_stats;
    e->stats = e->scheduler.stats;
    if (s == OK && thread_start(&e->thread, NULL, engine_main, e) != 0)
        s = diag_set(err, ERR_UNAVAILABLE, "cannot start the engine's thread");
    if (s != OK)
        engine_free(e);
    *out = s == OK ? e : NULL;
    return s;
}

static status ready_vocab(void *user, const vocab **out, diag *err)
{
    (void)err;
    *out = user;
    return OK;
}

status engine_open(const arch *a, const weight_source *weights, const vocab *v,
                   const engine_config *config, engine **out, diag *err)
{
    return engine_open_awaiting(a, weights, ready_vocab, (void *)v, config, out, err);
}

/* The second half of changing the mailbox. */
static void post(engine *e)
{
    pthread_cond_signal(&e->mail);
    pthread_mutex_unlock(&e->lock);
}

void engine_close(engine *e)
{
    if (!e)
        return;
    pthread_mutex_lock(&e->lock);
    e->closing = true;
    post(e);
    pthread_join(e->thread, NULL);
    vec_free(&e->cancellations);
    engine_free(e);
}

const engine_config *engine_settings(const engine *e)
{
    return &e->scheduler.config;
}

const backend *engine_backend(const engine *e)
{
    return &e->backend;
}

int32_t engine_context(const engine *e)
{
    return e->scheduler.limits.positions;
}

bool engine_sweeps(const engine *e)
{
    return e->scheduler.sweep != NULL;
}

static status check_room(const engine *e, const submission *s, diag *err)
{
    if (engine_sweeps(e))
        return sweep_check_submission(&e->scheduler, s, err);
    job least = *s->job;
    if (s->open_ended && !arch_pools(&least.model)) {
        least.stop.max_tokens = MIN(least.stop.max_tokens, 1 + SPARE_POSITIONS);
        least.stop.min_tokens = 0;
    }
    if (job_check(&least, engine_settings(e)->max_context, err) == OK)
        return OK;
    return diag_prefix(err, "the KV cache is too small for this request (raise --kv-tokens)");
}

status engine_check_submission(const engine *e, const submission *s, diag *err)
{
    const job *j = s->job;
    if (!arch_equal(&j->model, &e->arch))
        return diag_set(err, ERR_BAD_INPUT,
                        "the job is for another architecture than the engine's");
    if (job_has_adapter(j) && forward_adapter(e->scheduler.forward, j->adapter) == NO_ADAPTER)
        return diag_set(err, ERR_BAD_INPUT, "the job is for the adapter %s, which is not loaded",
                        digest_label(j->adapter).text);
    TRY(job_check(j, engine_context(e), err));
    TRY(check_room(e, s, err));
    if (!j->grammar.n)
        return OK;
    return constraint_cache_load(e->scheduler.grammars, buf_span(&j->grammar), err);
}

status engine_check(const engine *e, const job *j, diag *err)
{
    return engine_check_submission(e, &(submission){.job = j}, err);
}

status engine_submit(engine *e, const submission *s, engine_ticket *ticket, diag *err)
{
    TRY(engine_check_submission(e, s, err));
    if (s->job->grammar.n)
        constraint_cache_prepare(e->scheduler.grammars);
    request *r = request_new(s);
    pthread_mutex_lock(&e->lock);
    r->ticket = ++e->last_ticket;
    if (ticket)
        *ticket = r->ticket;
    TAILQ_INSERT_TAIL(&e->arrivals, r, queue);
    post(e);
    return OK;
}

void engine_cancel(engine *e, engine_ticket ticket)
{
    pthread_mutex_lock(&e->lock);
    vec_push(&e->cancellations, ticket);
    post(e);
}

void engine_hold(engine *e, bool held)
{
    pthread_mutex_lock(&e->lock);
    e->held = held;
    post(e);
}

double engine_sweep_seconds(const engine *e, double tokens, double choices)
{
    return sweep_seconds(e->scheduler.sweep, tokens, choices);
}

bool engine_board(engine *e, const submission *s)
{
    if (s->job && !e->boarding.is_open)
        engine_hold(e, true);
    return boarding_add(&e->boarding, s);
}

sweep_load engine_depart(engine *e)
{
    sweep_load load = e->boarding.load;
    bytes_aboard aboard = {e->boarding.kept, e->boarding.held_over};
    boarding_clear(&e->boarding);
    pthread_mutex_lock(&e->lock);
    e->tokens_before = e->stats.swept_tokens;
    e->tokens_aboard = (double)load.tokens;
    e->aboard = aboard;
    e->held = false;
    post(e);
    return load;
}

double engine_sweep_progress(engine *e)
{
    double done = engine_get_stats(e).swept_tokens - e->tokens_before;
    return MIN(done / MAX(e->tokens_aboard, 1), 1);
}

size_t engine_shortfall(const engine *e, diag *why)
{
    return sweep_shortfall(e->scheduler.sweep, why);
}

engine_stats engine_get_stats(engine *e)
{
    pthread_mutex_lock(&e->lock);
    engine_stats stats = e->stats;
    pthread_mutex_unlock(&e->lock);
    return stats;
}
