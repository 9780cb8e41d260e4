#include "audit/store/group_commit.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>

/* Bounds how long other processes wait for their turn. */
enum { GROUP_MAX_TASKS = 1024 };

struct group_commit {
    appender *appender;
    status (*upkeep)(void *context, diag *err);
    void *context;
    pthread_t thread;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t wake;
    commit_task *first, *last;
    bool stopping;
};

/* Waits for tasks, and takes some as a list. NULL means stop. */
static commit_task *take_group(group_commit *g)
{
    pthread_mutex_lock(&g->lock);
    while (!g->first && !g->stopping)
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

static void *commit_groups(void *self)
{
    group_commit *g = self;
    for (commit_task *group; (group = take_group(g));) {
        diag err = {0};
        status s = append_end(g->appender, write_group(g, group, &err), &err);
        for (commit_task *task = group, *next; task; task = next) {
            next = task->next;
            if (s != OK)
                task->failure = err;
            task->settle(task, task->failure.code == OK ? NULL : &task->failure);
        }
    }
    return NULL;
}

static void release(group_commit *g)
{
    pthread_mutex_destroy(&g->lock);
    pthread_cond_destroy(&g->wake);
    free(g);
}

status group_commit_start(appender *a, status (*upkeep)(void *context, diag *err), void *context,
                          group_commit **out, diag *err)
{
    group_commit *g = mem_new(1, sizeof *g);
    *g = (group_commit){.appender = a, .upkeep = upkeep, .context = context};
    pthread_mutex_init(&g->lock, NULL);
    pthread_cond_init(&g->wake, NULL);
    if ((errno = pthread_create(&g->thread, NULL, commit_groups, g)) != 0) {
        status s = diag_errno(err, ERR_UNAVAILABLE, "cannot start the store's thread");
        release(g);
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
    g->stopping = true;
    pthread_cond_signal(&g->wake);
    pthread_mutex_unlock(&g->lock);
    pthread_join(g->thread, NULL);
    release(g);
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

typedef struct {
    commit_task task;
    commit_task *inner;
    sem_t settled;
} awaited_task;

static status write_awaited(commit_task *task, diag *err)
{
    commit_task *inner = ((awaited_task *)task)->inner;
    return inner->write(inner, err);
}

static void settle_awaited(commit_task *task, const diag *failure)
{
    awaited_task *awaited = (awaited_task *)task;
    awaited->inner->settle(awaited->inner, failure);
    sem_post(&awaited->settled);
}

status group_commit_wait(group_commit *g, commit_task *task, diag *err)
{
    awaited_task awaited = {.task = {.write = write_awaited, .settle = settle_awaited},
                            .inner = task};
    sem_init(&awaited.settled, 0, 0);
    group_commit_submit(g, &awaited.task);
    while (sem_wait(&awaited.settled) != 0)
        ; /* a signal interrupted it */
    sem_destroy(&awaited.settled);
    if (awaited.task.failure.code != OK)
        *err = awaited.task.failure;
    return awaited.task.failure.code;
}
