/* Threads that take tasks in turn, for all that would hold up the event loop. */
#pragma once

#include <stdbool.h>

#include "base/diag.h"

typedef struct workers workers;

/* `name` labels the threads for `top -H`, and has at most 15 bytes. */
status workers_start(const char *name, int threads, workers **out, diag *err);

/* Runs what is queued, and then stops. Accepts NULL. */
void workers_stop(workers *w);

/* Any thread may call. The caller bounds how many tasks wait. */
void workers_run(workers *w, void (*task)(void *user), void *user);

/* Takes back the task of `user`, and returns true, if no thread has begun it. */
bool workers_withdraw(workers *w, const void *user);
