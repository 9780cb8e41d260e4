#include "app/server/model_watch.h"

#include <stdatomic.h>

#include "app/server/ticker.h"
#include "base/clock.h"
#include "base/json_write.h"

static const double LOOK_SECONDS = 0.25;

/* A failed try may read the whole model. Unless a file changes, the next comes after a rest. */
enum { LEAST_REST_SECONDS = 2, REST_PER_SECOND_TRIED = 20 };

typedef struct {
    const served_model *model;
    kept_model *kept;
    journal *log;
    atomic_bool missing;

    /* The thread's own. */
    bool had_changed;         /* at the last look */
    model_stamps seen, tried; /* then, and after the last try that failed */
    double rests_until;
    diag failure; /* the last that was logged */
} watched;

struct model_watch {
    ticker *ticker;
    watched at[SERVICE_MAX_SERVED];
    size_t n;
};

static void note(const watched *w, const char *event, const char *message)
{
    buf line = journal_line(event);
    jw_text(&line, "model", w->model->name);
    jw_text(&line, "message", message);
    journal_write(w->log, &line);
}

static bool stamps_equal(const model_stamps *a, const model_stamps *b)
{
    return digest_equal(a->copy, b->copy) && digest_equal(a->source, b->source);
}

static void note_kept(watched *w)
{
    w->rests_until = 0;
    w->failure = (diag){0};
    if (atomic_exchange(&w->missing, false))
        note(w, "model_kept", "the model's copy is no longer missing");
}

static void put_back(watched *w)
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
        note(w, "model_not_kept", err.message);
    w->failure = err;
}

/* It writes only once the files lie still, so that it does not race with an `rm` or a `cp`. */
static void look(watched *w)
{
    model_stamps now = {0};
    bool changed = kept_model_has_changed(w->kept, &now);
    bool lasts = changed && w->had_changed, is_still = lasts && stamps_equal(&now, &w->seen);
    w->had_changed = changed;
    w->seen = now;
    if (!changed)
        note_kept(w);
    if (lasts && !atomic_exchange(&w->missing, true))
        note(w, "model_not_kept",
             "the model's copy, which a replay needs, was removed or changed; requests are "
             "refused until it is back");
    if (is_still && (clock_seconds() > w->rests_until || !stamps_equal(&now, &w->tried)))
        put_back(w);
}

static void watch(void *self)
{
    model_watch *w = self;
    vec_foreach (watched, each, w)
        look(each);
}

status model_watch_open(const model_set *models, journal *log, model_watch **out, diag *err)
{
    *out = NULL;
    model_watch *w = mem_new(1, sizeof *w);
    vec_foreach (const served_model, m, models)
        for (size_t i = 0; i < KEPT_PARTS; i++)
            if (m->kept[i])
                w->at[w->n++] = (watched){m, m->kept[i], .log = log};
    status s = w->n ? ticker_start("model-watch", LOOK_SECONDS, watch, w, &w->ticker, err) : OK;
    if (!w->n || s != OK) {
        free(w);
        return s;
    }
    *out = w;
    return OK;
}

void model_watch_close(model_watch *w)
{
    if (w)
        ticker_close(w->ticker);
    free(w);
}

bool model_watch_is_missing(const model_watch *w)
{
    for (size_t i = 0; w && i < w->n; i++)
        if (w->at[i].missing)
            return true;
    return false;
}
