#include "engine/schedule/batch.h"

#include <semaphore.h>

typedef struct {
    outcome *into;
    sem_t *done;
} waiter;

static void on_done(void *user, outcome *result)
{
    waiter *w = user;
    *w->into = *result;
    sem_post(w->done);
}

status engine_run_batch(engine *e, submission *batch, size_t n, outcome *outcomes, diag *err)
{
    for (size_t i = 0; i < n; i++)
        TRY(engine_check_submission(e, &batch[i], err));
    sem_t done;
    sem_init(&done, 0, 0);
    waiter *waiters = mem_new(n, sizeof *waiters);
    engine_hold(e, true);
    for (size_t i = 0; i < n; i++) {
        waiters[i] = (waiter){&outcomes[i], &done};
        batch[i].on_done = on_done;
        batch[i].user = &waiters[i];
        engine_submit(e, &batch[i], NULL, err);
    }
    engine_hold(e, false);
    for (size_t finished = 0; finished < n;)
        finished += sem_wait(&done) == 0;
    sem_destroy(&done);
    free(waiters);
    return OK;
}
