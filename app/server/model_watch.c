#include "app/server/model_watch.h"

#include <semaphore.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/workers.h"

static const double LOOK_SECONDS = 0.25;

/* A failed try may read the whole model. Unless a file changes, the next comes after a rest. */
enum { LEAST_REST_SECONDS = 2, REST_PER_SECOND_TRIED = 20 };

struct model_watch {
    kept_model *kept;
    journal *log;
    workers *thread;
    sem_t closing;
    atomic_bool missing;

    /* The thread's own. */
    bool had_changed;         /* at the last look */
    model_stamps seen, tried; /* then, and after the last try that failed */
    double rests_until;
    diag failure; /* the last that was logged */
};

static bool stamps_equal(const model_stamps *a, const model_stamps *b)
{
    return digest_equal(a->copy, b->copy) && digest_equal(a->source, b->source);
}

static void note_kept(model_watch *w)
{
    w->rests_until = 0;
    w->failure = (diag){0};
    if (atomic_exchange(&w->missing, false))
        journal_note(w->log, "model_kept", "the model's copy is no longer missing");
}

static void put_back(model_watch *w)
{
    diag err;
    double began = clock_seconds();
    if (kept_model_save(w->kept, NULL, &err) == OK) {
        note_kept(w);
        return;
    }
    double now = clock_seconds();
    w->rests_until = now + MAX(LEAST_REST_SECONDS, REST_PER_SECOND_TRIED * (now - began));
    kept_model_has_changed(w->kept, &w->tried);
    diag_prefix(&err, "cannot put back the model's copy");
    if (strcmp(err.message, w->failure.message) != 0)
        journal_note(w->log, "model_not_kept", err.message);
    w->failure = err;
}

/* It writes only once the files lie still, so that it does not race with an `rm` or a `cp`. */
static void look(model_watch *w)
{
    model_stamps now = {0};
    bool changed = kept_model_has_changed(w->kept, &now);
    bool lasts = changed && w->had_changed, is_still = lasts && stamps_equal(&now, &w->seen);
    w->had_changed = changed;
    w->seen = now;
    if (!changed)
        note_kept(w);
    if (lasts && !atomic_exchange(&w->missing, true))
        journal_note(w->log, "model_not_kept",
                     "the model's copy, which a replay needs, was removed or changed; requests are "
                     "refused until it is back");
    if (is_still && (clock_seconds() > w->rests_until || !stamps_equal(&now, &w->tried)))
        put_back(w);
}

static void watch(void *self)
{
    model_watch *w = self;
    for (bool closing = false; !closing;) {
        look(w);
        struct timespec until = clock_deadline(CLOCK_MONOTONIC, LOOK_SECONDS);
        closing = sem_clockwait(&w->closing, CLOCK_MONOTONIC, &until) == 0;
    }
}

status model_watch_open(kept_model *kept, journal *log, model_watch **out, diag *err)
{
    workers *thread;
    TRY(workers_start("model-watch", 1, 1, &thread, err));
    model_watch *w = *out = mem_new(1, sizeof *w);
    *w = (model_watch){kept, log, .thread = thread};
    sem_init(&w->closing, 0, 0);
    workers_run(thread, 0, watch, w);
    return OK;
}

void model_watch_close(model_watch *w)
{
    if (!w)
        return;
    sem_post(&w->closing);
    workers_stop(w->thread);
    sem_destroy(&w->closing);
    free(w);
}

bool model_watch_is_missing(const model_watch *w)
{
    return w && w->missing;
}
