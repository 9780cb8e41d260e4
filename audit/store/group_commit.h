/* A thread that writes queued tasks in order, as many to a transaction as are waiting, so that one
 * flush of the disk serves them all. Any thread may submit. */
#pragma once

#include <semaphore.h>

#include "audit/store/appender.h"

typedef struct commit_task commit_task;

/* Embed it as the first member of a task's own data. */
struct commit_task {
    /* On the committing thread, inside the transaction. A failure that is not the database's fails
     * this task alone. */
    status (*write)(commit_task *task, diag *err);
    /* There too, after it, exactly once. `failure` is NULL if what was written is durable. It may
     * submit other tasks, and free this one unless someone waits for it. */
    void (*settle)(commit_task *task, const diag *failure);
    size_t bytes; /* that it writes, if they are many */

    commit_task *next;
    sem_t *waiter;
    diag failure;
};

typedef struct group_commit group_commit;

/* Called on the committing thread, at the end of every transaction. Its failure fails every task.
 */
typedef status commit_upkeep(void *context, diag *err);

/* The committing thread has the only use of `a` until group_commit_stop. */
status group_commit_start(appender *a, commit_upkeep *upkeep, void *context, group_commit **out,
                          diag *err);

/* Settles all that is queued, and ends the thread. Accepts NULL. */
void group_commit_stop(group_commit *g);

void group_commit_submit(group_commit *g, commit_task *task);

/* For how long the transaction that is under way has run, its wait for the lock included, beyond
 * what a slow disk would take for its bytes. */
double group_commit_busy_seconds(const group_commit *g);

/* Submits the task, and waits until it is settled. */
status group_commit_wait(group_commit *g, commit_task *task, diag *err);
