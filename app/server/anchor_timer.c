#include "app/server/anchor_timer.h"

#include <pthread.h>
#include <semaphore.h>

#include "base/clock.h"
#include "base/json_write.h"
#include "base/workers.h"

enum { LAST_ROUND_SECONDS = 2 };

struct anchor_timer {
    anchor_plan plan;   /* its share, whose members are borrowed */
    anchor_timer *next; /* for the rest of the plan; or NULL */
    double seconds;
    journal *journal;
    workers *thread;
    sem_t ending, ended;
    atomic_bool cancelled;
    status told[N_DUTIES]; /* the kind of failure that the journal heard of last */

    pthread_mutex_t lock; /* for the rest */
    duty_reading readings[N_DUTIES];
    double behind_since[N_DUTIES];          /* or 0 */
    double round_since, last_round_seconds; /* the first is 0 between rounds */
};

/* A long outage is told once, and so is its end. */
static void tell(anchor_timer *t, duty d, const diag *failure)
{
    if (failure->code == t->told[d] || (t->cancelled && failure->code == ERR_UNAVAILABLE))
        return;
    t->told[d] = failure->code;
    buf line = journal_line(failure->code == OK                 ? "anchor_restored"
                            : failure->code == ERR_CHECK_FAILED ? "anchor_refused"
                                                                : "anchor_failed");
    jw_text(&line, "kind", duty_names[d]);
    jw_text(&line, "message", failure->code == OK ? "anchoring works again" : failure->message);
    journal_write(t->journal, &line);
}

static void run_round(anchor_timer *t)
{
    pthread_mutex_lock(&t->lock);
    t->round_since = clock_seconds();
    for (duty d = 0; d < N_DUTIES; d++)
        if (t->behind_since[d] == 0)
            t->behind_since[d] = t->round_since;
    pthread_mutex_unlock(&t->lock);

    round_outcome outcome;
    diag err; /* it is each duty's failure too */
    bool has_counts = anchor_round(&t->plan, &t->cancelled, &outcome, &err) == OK;

    pthread_mutex_lock(&t->lock);
    t->last_round_seconds = clock_seconds() - t->round_since;
    t->round_since = 0;
    for (duty d = 0; d < N_DUTIES; d++) {
        const duty_outcome *o = &outcome.of[d];
        duty_reading *r = &t->readings[d];
        r->failures += o->failure.code != OK;
        r->uncovered = has_counts ? o->uncovered : r->uncovered;
        r->is_refused = o->failure.code == ERR_CHECK_FAILED;
        if (o->is_done)
            t->behind_since[d] = 0;
    }
    pthread_mutex_unlock(&t->lock);
    for (duty d = 0; d < N_DUTIES; d++)
        if (anchor_plan_has(&t->plan, d))
            tell(t, d, &outcome.of[d].failure);
}

static void keep_anchoring(void *self)
{
    anchor_timer *t = self;
    for (bool ending = false; !ending;) {
        run_round(t);
        struct timespec until = clock_deadline(CLOCK_MONOTONIC, t->seconds);
        ending = sem_clockwait(&t->ending, CLOCK_MONOTONIC, &until) == 0;
    }
    if (!t->cancelled)
        run_round(t);
    if (t->cancelled)
        journal_note(t->journal, "warning",
                     "stopping without a last anchor, which would take too long; `verbatim log "
                     "anchor`, or the next start, covers the latest records");
    sem_post(&t->ended);
}

/* Puts one before those at *first, unless it would have nothing to do. */
static status add_timer(const char *name, anchor_plan plan, double seconds, journal *j,
                        anchor_timer **first, diag *err)
{
    workers *thread;
    if (anchor_plan_is_empty(&plan))
        return OK;
    TRY(workers_start(name, 1, 1, &thread, err));
    anchor_timer *t = mem_new(1, sizeof *t);
    *t = (anchor_timer){plan, *first, seconds, j, thread, .lock = PTHREAD_MUTEX_INITIALIZER};
    *first = t;
    for (duty d = 0; d < N_DUTIES; d++)
        t->readings[d].is_planned = anchor_plan_has(&plan, d);
    sem_init(&t->ending, 0, 0);
    sem_init(&t->ended, 0, 0);
    workers_run(thread, 0, keep_anchoring, t);
    return OK;
}

/* No timestamp waits for a long upload. The archive's timer stops last, and so takes the last one.
 */
status anchor_timer_start(const anchor_plan *plan, double seconds, journal *j, anchor_timer **out,
                          diag *err)
{
    anchor_plan parties = *plan, archive = {plan->folder, .archive = plan->archive};
    parties.archive = NULL;
    *out = NULL;
    TRY(add_timer("archive-timer", archive, seconds, j, out, err));
    return add_timer("anchor-timer", parties, seconds, j, out, err);
}

void anchor_timer_stop(anchor_timer *t)
{
    if (!t)
        return;
    pthread_mutex_lock(&t->lock);
    double running = t->round_since > 0 ? clock_seconds() - t->round_since : 0;
    t->cancelled = MAX(running, t->last_round_seconds) > LAST_ROUND_SECONDS;
    pthread_mutex_unlock(&t->lock);
    sem_post(&t->ending);
    struct timespec until = clock_deadline(CLOCK_MONOTONIC, LAST_ROUND_SECONDS);
    sem_clockwait(&t->ended, CLOCK_MONOTONIC, &until);
    t->cancelled = true;
    workers_stop(t->thread);
    sem_destroy(&t->ending);
    sem_destroy(&t->ended);
    anchor_timer_stop(t->next);
    free(t);
}

void anchor_timer_read(anchor_timer *t, duty_reading out[N_DUTIES])
{
    pthread_mutex_lock(&t->lock);
    for (duty d = 0; d < N_DUTIES; d++) {
        if (!t->readings[d].is_planned)
            continue;
        out[d] = t->readings[d];
        out[d].behind_seconds = t->behind_since[d] > 0 ? clock_seconds() - t->behind_since[d] : 0;
    }
    pthread_mutex_unlock(&t->lock);
    if (t->next)
        anchor_timer_read(t->next, out);
}
