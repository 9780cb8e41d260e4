#include "app/server/ticker.h"

#include <semaphore.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/workers.h"

struct ticker {
    double rest_seconds;
    void (*tick)(void *user);
    void *user;
    workers *thread;
    sem_t ending;
};

static void keep_ticking(void *self)
{
    ticker *t = self;
    for (;;) {
        struct timespec until = clock_deadline(CLOCK_MONOTONIC, t->rest_seconds);
        if (sem_clockwait(&t->ending, CLOCK_MONOTONIC, &until) == 0)
            return;
        t->tick(t->user);
    }
}

status ticker_start(const char *name, double rest_seconds, void (*tick)(void *user), void *user,
                    ticker **out, diag *err)
{
    workers *thread;
    TRY(workers_start(name, 1, 1, &thread, err));
    ticker *t = *out = mem_new(1, sizeof *t);
    *t = (ticker){rest_seconds, tick, user, .thread = thread};
    sem_init(&t->ending, 0, 0);
    workers_run(thread, 0, keep_ticking, t);
    return OK;
}

void ticker_end(ticker *t)
{
    sem_post(&t->ending);
}

void ticker_close(ticker *t)
{
    if (!t)
        return;
    ticker_end(t);
    workers_stop(t->thread);
    sem_destroy(&t->ending);
    free(t);
}
