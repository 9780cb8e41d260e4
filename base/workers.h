/* Threads for tasks that would hold up the thread that has them. Each task has an owner, whose
 * tasks start in order, and owners take turns. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/diag.h"

typedef struct workers workers;

/* A task starts beside others of its owner only while fewer than `shared` threads are busy, so the
 * rest of `most` are there for an owner with none running. Threads are made as they are needed.
 * `name` is static, labels them for `top -H`, and has at most 15 bytes. */
status workers_start(const char *name, int shared, int most, workers **out, diag *err);

/* Runs what is queued, and then stops. Accepts NULL. */
void workers_stop(workers *w);

/* The caller bounds how many tasks wait. */
void workers_run(workers *w, uint64_t owner, void (*run)(void *user), void *user);

/* Takes back the task of `user`, and returns true, if no thread has begun it. */
bool workers_withdraw(workers *w, uint64_t owner, const void *user);
