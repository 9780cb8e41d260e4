/* A thread that writes queued tasks in order, as many to a transaction as are waiting, so that one
 * flush of the disk serves them all. Any thread may submit. */
#pragma once

#include "audit/store/appender.h"

typedef struct commit_task commit_task;

/* Embed it as the first member of a task's own data. Both calls come on the committing thread. */
struct commit_task {
    /* Inside the transaction. A failure that is not the database's fails this task alone. */
    status (*write)(commit_task *task, diag *err);
    /* After it, exactly once. `failure` is NULL if what was written is durable. May free `task`. */
    void (*settle)(commit_task *task, const diag *failure);

    commit_task *next;
    diag failure;
};

typedef struct group_commit group_commit;

/* `upkeep` runs at the end of every transaction, and its failure fails them all. The thread has
 * the only use of `a` until group_commit_stop. */
status group_commit_start(appender *a, status (*upkeep)(void *context, diag *err), void *context,
                          group_commit **out, diag *err);

/* Settles all that is queued, and ends the thread. Accepts NULL. */
void group_commit_stop(group_commit *g);

void group_commit_submit(group_commit *g, commit_task *task);

/* Submits the task, and waits until it is settled. */
status group_commit_wait(group_commit *g, commit_task *task, diag *err);
