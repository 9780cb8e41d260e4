#include "audit/store/group_commit.h"

#include <errno.h>

#include "base/thread.h"

enum {
    GROUP_MAX_TASKS = 1024, /* bounds how long other processes wait for their turn */
    SLOW_DISK_BYTES_PER_SECOND = 10 << 20,
};

struct group_commit {
    appender *appender;
    commit_upkeep *upkeep;
    void *context;
    pthread_t thread;
    _Atomic double busy_since; /* 0 between transactions */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t wake;
    commit_task *first, *last;
    bool closed;
};

/* Waits for tasks, and takes some as a list. NULL means stop. */
static commit_task *take_group(group_commit *g)
{
    pthread_mutex_lock(&g->lock);
    while (!g->first && !g->closed)
        pthread_cond_wait(&g->wake, &g->lock);
    commit_task *group = g->first, *end = group;
    if (group) {
        for (int n = 1; n < GROUP_MAX_TASKS && end->next; n++)
            end = end->next;
        g->first = end->next;
        end->next = NULL;
    }
    pthread_mutex_unlock(&g->lock);
    return group;
}

static status write_group(group_commit *g, commit_task *group, diag *err)
{
    TRY(append_begin(g->appender, err));
    for (commit_task *task = group; task; task = task->next) {
        task->failure.code = task->write(task, &task->failure);
        TRY(sql_check(g->appender->db, OK, err));
    }
    return g->upkeep(g->context, err);
}

static void settle_group(commit_task *group, const diag *failure)
{
    for (commit_task *task = group, *next; task; task = next) {
        sem_t *waiter = task->waiter;
        next = task->next;
        if (failure)
            task->failure = *failure;
        task->settle(task, task->failure.code == OK ? NULL : &task->failure);
        if (waiter)
            sem_post(waiter);
    }
}

static void *commit_groups(void *self)
{
    group_commit *g = self;
    for (commit_task *group; (group = take_group(g));) {
        diag err = {0};
        size_t bytes = 0;
        for (const commit_task *task = group; task; task = task->next)
            bytes += task->bytes;
        g->busy_since = clock_seconds() + (double)bytes / SLOW_DISK_BYTES_PER_SECOND;
        status s = append_end(g->appender, write_group(g, group, &err), &err);
        g->busy_since = 0;
        settle_group(group, s == OK ? NULL : &err);
    }
    return NULL;
}

status group_commit_start(appender *a, commit_upkeep *upkeep, void *context, group_commit **out,
                          diag *err)
{
    group_commit *g = mem_new(1, sizeof *g);
    *g = (group_commit){a, upkeep, context, .lock = PTHREAD_MUTEX_INITIALIZER,
                        .wake = PTHREAD_COND_INITIALIZER};
    if ((errno = thread_start(&g->thread, NULL, commit_groups, g)) != 0) {
        status s = diag_errno(err, ERR_UNAVAILABLE, "cannot start the store's threads");
        free(g);
        return s;
    }
    *out = g;
    return OK;
}

void group_commit_stop(group_commit *g)
{
    if (!g)
        return;
    pthread_mutex_lock(&g->lock);
    g->closed = true;
    pthread_cond_signal(&g->wake);
    pthread_mutex_unlock(&g->lock);
    pthread_join(g->thread, NULL);
    free(g);
}

void group_commit_submit(group_commit *g, commit_task *task)
{
    task->next = NULL;
    pthread_mutex_lock(&g->lock);
    *(g->first ? &g->last->next : &g->first) = task;
    g->last = task;
    pthread_cond_signal(&g->wake);
    pthread_mutex_unlock(&g->lock);
}

double group_commit_busy_seconds(const group_commit *g)
{
    double since = g->busy_since;
    return since > 0 ? MAX(clock_seconds() - since, 0) : 0;
}

status group_commit_wait(group_commit *g, commit_task *task, diag *err)
{
    sem_t settled;
    sem_init(&settled, 0, 0);
    task->waiter = &settled;
    group_commit_submit(g, task);
    while (sem_wait(&settled) != 0)
        ; /* a signal interrupted it */
    task->waiter = NULL;
    sem_destroy(&settled);
    if (task->failure.code != OK)
        *err = task->failure;
    return task->failure.code;
}
