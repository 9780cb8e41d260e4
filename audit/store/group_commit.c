#include "audit/store/group_commit.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>

#include "base/thread.h"

enum {
    GROUP_MAX_TASKS = 1024, /* bounds how long other processes wait for their turn */
    SIGNING_MAX_TASKS = 32,
    SLOW_DISK_BYTES_PER_SECOND = 10 << 20,
};

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    commit_task *first, *last;
    bool closed;
    pthread_t taker;
    bool has_taker;
} task_queue;

/* The active log as the latest transaction left it. */
typedef struct {
    bool known;
    log_identity identity;
    signing_key key;
    record_place start;
    uint64_t other_records; /* those that are no task's: the next index, less the tasks written */
    bool has_policy_file;
    uint64_t policy_file;
} log_view;

struct group_commit {
    appender *appender;
    commit_hooks hooks;
    task_queue to_sign, to_write, to_release;
    _Atomic double busy_since; /* 0 between transactions */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t settled;
    uint64_t unsettled, written; /* tasks */
    log_view view;
};

static void put_tasks(task_queue *q, commit_task *first, commit_task *last)
{
    last->next = NULL;
    pthread_mutex_lock(&q->lock);
    *(q->first ? &q->last->next : &q->first) = first;
    q->last = last;
    pthread_cond_signal(&q->wake);
    pthread_mutex_unlock(&q->lock);
}

/* Waits for tasks, and takes some as a list. NULL means stop. */
static commit_task *take_tasks(task_queue *q, int most)
{
    pthread_mutex_lock(&q->lock);
    while (!q->first && !q->closed)
        pthread_cond_wait(&q->wake, &q->lock);
    commit_task *group = q->first, *end = group;
    if (group) {
        for (int n = 1; n < most && end->next; n++)
            end = end->next;
        q->first = end->next;
        end->next = NULL;
    }
    pthread_mutex_unlock(&q->lock);
    return group;
}

static void *sign_groups(void *self)
{
    group_commit *g = self;
    uint64_t n_tasks = 0;
    for (commit_task *group; (group = take_tasks(&g->to_sign, SIGNING_MAX_TASKS));) {
        pthread_mutex_lock(&g->lock);
        log_view view = g->view;
        pthread_mutex_unlock(&g->lock);
        forecast guess = {{view.start, view.identity.origin, &view.key, &view.start.index},
                          view.has_policy_file ? &view.policy_file : NULL};
        commit_task *last = group;
        for (commit_task *task = group; task; task = task->next) {
            guess.slot.place.index = view.other_records + n_tasks++;
            if (view.known && task->sign_ahead)
                task->sign_ahead(task, &guess);
            last = task;
        }
        signing_key_forget(&view.key);
        put_tasks(&g->to_write, group, last);
    }
    return NULL;
}

/* Counts more tasks as settled, and tells the signing thread where they left the log. */
static void advance(group_commit *g, uint64_t n_tasks)
{
    const appender *a = g->appender;
    const uint64_t *policy_file = g->hooks.policy_file(g->hooks.context);
    size_t log = (size_t)a->start.log;
    pthread_mutex_lock(&g->lock);
    g->written += n_tasks;
    g->unsettled -= n_tasks;
    pthread_cond_signal(&g->settled);
    g->view.known = log < a->tails.n && a->tails.at[log].has_key;
    if (g->view.known)
        g->view = (log_view){.known = true,
                             .identity = a->logs.at[log].identity,
                             .key = a->tails.at[log].key,
                             .start = a->start,
                             .other_records = a->tails.at[log].tree.size - g->written,
                             .has_policy_file = policy_file != NULL,
                             .policy_file = policy_file ? *policy_file : 0};
    pthread_mutex_unlock(&g->lock);
}

static status write_group(group_commit *g, commit_task *group, diag *err)
{
    TRY(append_begin(g->appender, err));
    for (commit_task *task = group; task; task = task->next) {
        task->failure.code = task->write(task, &task->failure);
        TRY(sql_check(g->appender->db, OK, err));
    }
    return g->hooks.upkeep(g->hooks.context, err);
}

static void settle_group(group_commit *g, commit_task *group, const diag *failure)
{
    commit_task *first_spent = NULL, *last_spent = NULL;
    uint64_t n_tasks = 0;
    for (commit_task *task = group, *next; task; task = next, n_tasks++) {
        next = task->next;
        if (task->release) {
            *(last_spent ? &last_spent->next : &first_spent) = task;
            last_spent = task;
        }
        if (failure)
            task->failure = *failure;
        task->settle(task, task->failure.code == OK ? NULL : &task->failure);
    }
    if (last_spent)
        put_tasks(&g->to_release, first_spent, last_spent);
    advance(g, n_tasks);
}

static void *commit_groups(void *self)
{
    group_commit *g = self;
    for (commit_task *group; (group = take_tasks(&g->to_write, GROUP_MAX_TASKS));) {
        diag err = {0};
        size_t bytes = 0;
        for (const commit_task *task = group; task; task = task->next)
            bytes += task->bytes;
        g->busy_since = clock_seconds() + (double)bytes / SLOW_DISK_BYTES_PER_SECOND;
        status s = append_end(g->appender, write_group(g, group, &err), &err);
        g->busy_since = 0;
        settle_group(g, group, s == OK ? NULL : &err);
    }
    return NULL;
}

static void *release_groups(void *self)
{
    group_commit *g = self;
    for (commit_task *task; (task = take_tasks(&g->to_release, GROUP_MAX_TASKS));)
        for (commit_task *next; task; task = next) {
            next = task->next;
            task->release(task);
        }
    return NULL;
}

static int start_taker(task_queue *q, void *(*take)(void *), group_commit *g)
{
    int failure = thread_start(&q->taker, NULL, take, g);
    q->has_taker = failure == 0;
    return failure;
}

static void stop_taker(task_queue *q)
{
    pthread_mutex_lock(&q->lock);
    q->closed = true;
    pthread_cond_signal(&q->wake);
    pthread_mutex_unlock(&q->lock);
    if (q->has_taker)
        pthread_join(q->taker, NULL);
}

status group_commit_start(appender *a, commit_hooks hooks, group_commit **out, diag *err)
{
    const task_queue empty = {.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    group_commit *g = mem_new(1, sizeof *g);
    *g = (group_commit){a,
                        hooks,
                        empty,
                        empty,
                        empty,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .settled = PTHREAD_COND_INITIALIZER};
    advance(g, 0);
    if ((errno = start_taker(&g->to_release, release_groups, g)) != 0 ||
        (errno = start_taker(&g->to_write, commit_groups, g)) != 0 ||
        (errno = start_taker(&g->to_sign, sign_groups, g)) != 0) {
        status s = diag_errno(err, ERR_UNAVAILABLE, "cannot start the store's threads");
        group_commit_stop(g);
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
    while (g->unsettled) /* a task that settles may submit another */
        pthread_cond_wait(&g->settled, &g->lock);
    pthread_mutex_unlock(&g->lock);
    stop_taker(&g->to_sign);
    stop_taker(&g->to_write);
    stop_taker(&g->to_release);
    signing_key_forget(&g->view.key);
    free(g);
}

void group_commit_submit(group_commit *g, commit_task *task)
{
    pthread_mutex_lock(&g->lock);
    g->unsettled++;
    pthread_mutex_unlock(&g->lock);
    put_tasks(&g->to_sign, task, task);
}

double group_commit_busy_seconds(const group_commit *g)
{
    double since = g->busy_since;
    return since > 0 ? MAX(clock_seconds() - since, 0) : 0;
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
