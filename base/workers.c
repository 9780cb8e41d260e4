#include "base/workers.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/queue.h>

#include "base/mem.h"
#include "base/thread.h"

typedef struct task {
    STAILQ_ENTRY(task) link;
    void (*run)(void *user);
    void *user;
} task;

/* One owner's tasks. It exists while any waits or runs. */
typedef struct lane {
    TAILQ_ENTRY(lane) link;
    uint64_t owner;
    STAILQ_HEAD(, task) waiting;
    int running;
} lane;

struct workers {
    const char *name;
    int shared, most;
    sigset_t blocked; /* as for the thread that started it */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    VEC(pthread_t) threads;
    TAILQ_HEAD(, lane) lanes; /* the one that was served last comes last */
    int busy;
    bool stopping;
};

static lane *lane_of(const workers *w, uint64_t owner)
{
    lane *l = TAILQ_FIRST(&w->lanes);
    while (l && l->owner != owner)
        l = TAILQ_NEXT(l, link);
    return l;
}

static void drop_if_idle(workers *w, lane *l)
{
    if (l->running || !STAILQ_EMPTY(&l->waiting))
        return;
    TAILQ_REMOVE(&w->lanes, l, link);
    free(l);
}

static lane *whose_turn(const workers *w)
{
    lane *next = NULL;
    for (lane *l = TAILQ_FIRST(&w->lanes); l && !(next && !next->running); l = TAILQ_NEXT(l, link))
        if (!STAILQ_EMPTY(&l->waiting) && (!next || l->running < next->running))
            next = l;
    return next && (!next->running || w->busy < w->shared) ? next : NULL;
}

static void *work(void *self);

static int add_thread(workers *w)
{
    pthread_t thread;
    sigset_t own;
    pthread_sigmask(SIG_SETMASK, &w->blocked, &own);
    int failure = thread_start(&thread, NULL, work, w);
    pthread_sigmask(SIG_SETMASK, &own, NULL);
    if (!failure) {
        pthread_setname_np(thread, w->name);
        vec_push(&w->threads, thread);
    }
    return failure;
}

/* If no thread can be made, the task waits for one of those that there are. */
static void call_a_thread(workers *w)
{
    if (!whose_turn(w))
        return;
    if ((size_t)w->busy < w->threads.n)
        pthread_cond_signal(&w->changed);
    else if (w->busy < w->most && !w->stopping)
        add_thread(w);
}

static void run_next(workers *w, lane *l)
{
    task *t = STAILQ_FIRST(&l->waiting);
    STAILQ_REMOVE_HEAD(&l->waiting, link);
    TAILQ_REMOVE(&w->lanes, l, link);
    TAILQ_INSERT_TAIL(&w->lanes, l, link);
    l->running++;
    w->busy++;
    call_a_thread(w);
    pthread_mutex_unlock(&w->lock);
    t->run(t->user);
    free(t);
    pthread_mutex_lock(&w->lock);
    w->busy--;
    l->running--;
    drop_if_idle(w, l);
}

static void *work(void *self)
{
    workers *w = self;
    pthread_mutex_lock(&w->lock);
    for (lane *l; (l = whose_turn(w)) || !w->stopping;)
        if (l)
            run_next(w, l);
        else
            pthread_cond_wait(&w->changed, &w->lock);
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

status workers_start(const char *name, int shared, int most, workers **out, diag *err)
{
    workers *w = mem_new(1, sizeof *w);
    *w = (workers){name, shared, most, .lock = PTHREAD_MUTEX_INITIALIZER,
                   .changed = PTHREAD_COND_INITIALIZER};
    pthread_sigmask(SIG_SETMASK, NULL, &w->blocked);
    TAILQ_INIT(&w->lanes);
    if ((errno = add_thread(w)) != 0) {
        status s = diag_errno(err, ERR_UNAVAILABLE, "cannot start the %s thread", name);
        workers_stop(w);
        return s;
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

void workers_run(workers *w, uint64_t owner, void (*run)(void *user), void *user)
{
    task *t = mem_new(1, sizeof *t);
    *t = (task){.run = run, .user = user};
    pthread_mutex_lock(&w->lock);
    lane *l = lane_of(w, owner);
    if (!l) {
        l = mem_new(1, sizeof *l);
        l->owner = owner;
        STAILQ_INIT(&l->waiting);
        TAILQ_INSERT_TAIL(&w->lanes, l, link);
    }
    STAILQ_INSERT_TAIL(&l->waiting, t, link);
    call_a_thread(w);
    pthread_mutex_unlock(&w->lock);
}

bool workers_withdraw(workers *w, uint64_t owner, const void *user)
{
    pthread_mutex_lock(&w->lock);
    lane *l = lane_of(w, owner);
    task *t = l ? STAILQ_FIRST(&l->waiting) : NULL;
    while (t && t->user != user)
        t = STAILQ_NEXT(t, link);
    bool waiting = t != NULL;
    if (waiting) {
        STAILQ_REMOVE(&l->waiting, t, task, link);
        drop_if_idle(w, l);
    }
    pthread_mutex_unlock(&w->lock);
    free(t);
    return waiting;
}
