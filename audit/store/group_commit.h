/* A thread that writes queued tasks in order, as many to a transaction as are waiting, so that one
 * flush of the disk serves them all. Any thread may submit.
 *
 * A second thread runs ahead of it, and signs each record for the place that it will have if every
 * task before it appends one and no other process writes. A wrong guess costs only time: the record
 * is signed again in its transaction, and the first signature never leaves the process. */
#pragma once

#include "audit/store/appender.h"

/* A guess at what a task will find in its transaction. All of it is borrowed for the call. */
typedef struct {
    record_slot slot;
    const uint64_t *policy_file; /* or NULL */
} forecast;

typedef struct commit_task commit_task;

/* Embed it as the first member of a task's own data. */
struct commit_task {
    /* On the signing thread, perhaps, and before `write`. May be NULL. */
    void (*sign_ahead)(commit_task *task, const forecast *guess);
    /* On the committing thread, inside the transaction. A failure that is not the database's fails
     * this task alone. */
    status (*write)(commit_task *task, diag *err);
    /* There too, after it, exactly once. `failure` is NULL if what was written is durable. */
    void (*settle)(commit_task *task, const diag *failure);
    /* Last, on a third thread, since freeing what busy callers allocated waits on their locks. If
     * it is NULL, the task is not touched again once `settle` is called. */
    void (*release)(commit_task *task);

    size_t bytes; /* that it writes, if they are many */

    commit_task *next;
    diag failure;
};

typedef struct group_commit group_commit;

/* Both are called on the committing thread. */
typedef struct {
    /* At the end of every transaction. Its failure fails every task. */
    status (*upkeep)(void *context, diag *err);
    /* The index of the `policy` record that new requests point to, or NULL. */
    const uint64_t *(*policy_file)(void *context);
    void *context;
} commit_hooks;

/* The committing thread has the only use of `a` until group_commit_stop. */
status group_commit_start(appender *a, commit_hooks hooks, group_commit **out, diag *err);

/* Settles all that is queued, and ends the threads. Accepts NULL. */
void group_commit_stop(group_commit *g);

void group_commit_submit(group_commit *g, commit_task *task);

/* For how long the transaction that is under way has run, its wait for the lock included, beyond
 * what a slow disk would take for its bytes. */
double group_commit_busy_seconds(const group_commit *g);

/* Submits the task, and waits until it is settled. */
status group_commit_wait(group_commit *g, commit_task *task, diag *err);
