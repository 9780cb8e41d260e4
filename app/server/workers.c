#include "app/server/workers.h"

#include <errno.h>
#include <pthread.h>
#include <sys/queue.h>

#include "base/mem.h"

typedef struct chore {
    STAILQ_ENTRY(chore) link;
    void (*task)(void *user);
    void *user;
} chore;

struct workers {
    VEC(pthread_t) threads;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    STAILQ_HEAD(, chore) chores;
    bool stopping;
};

static chore *next_chore(workers *w)
{
    pthread_mutex_lock(&w->lock);
    while (STAILQ_EMPTY(&w->chores) && !w->stopping)
        pthread_cond_wait(&w->changed, &w->lock);
    chore *c = STAILQ_FIRST(&w->chores);
    if (c)
        STAILQ_REMOVE_HEAD(&w->chores, link);
    pthread_mutex_unlock(&w->lock);
    return c;
}

static void *work(void *self)
{
    for (chore *c; (c = next_chore(self)); free(c))
        c->task(c->user);
    return NULL;
}

status workers_start(const char *name, int threads, workers **out, diag *err)
{
    workers *w = mem_new(1, sizeof *w);
    pthread_mutex_init(&w->lock, NULL);
    pthread_cond_init(&w->changed, NULL);
    STAILQ_INIT(&w->chores);
    for (int i = 0; i < threads; i++) {
        pthread_t thread;
        if ((errno = pthread_create(&thread, NULL, work, w)) != 0) {
            status s = diag_errno(err, ERR_UNAVAILABLE, "cannot start the %s thread", name);
            workers_stop(w);
            return s;
        }
        pthread_setname_np(thread, name);
        vec_push(&w->threads, thread);
    }
    *out = w;
    return OK;
}

void workers_stop(workers *w)
{
    if (!w)
        return;
    pthread_mutex_lock(&w->lock);
    w->stopping = true;
    pthread_cond_broadcast(&w->changed);
    pthread_mutex_unlock(&w->lock);
    for (size_t i = 0; i < w->threads.n; i++)
        pthread_join(w->threads.at[i], NULL);
    vec_free(&w->threads);
    pthread_cond_destroy(&w->changed);
    pthread_mutex_destroy(&w->lock);
    free(w);
}

void workers_run(workers *w, void (*task)(void *user), void *user)
{
    chore *c = mem_new(1, sizeof *c);
    *c = (chore){.task = task, .user = user};
    pthread_mutex_lock(&w->lock);
    STAILQ_INSERT_TAIL(&w->chores, c, link);
    pthread_cond_signal(&w->changed);
    pthread_mutex_unlock(&w->lock);
}

bool workers_withdraw(workers *w, const void *user)
{
    pthread_mutex_lock(&w->lock);
    chore *c = STAILQ_FIRST(&w->chores);
    while (c && c->user != user)
        c = STAILQ_NEXT(c, link);
    bool waiting = c != NULL;
    if (waiting)
        STAILQ_REMOVE(&w->chores, c, chore, link);
    pthread_mutex_unlock(&w->lock);
    free(c);
    return waiting;
}
