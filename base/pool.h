/* A pool of compute threads. One thread at a time may call pool_run, and works as thread 0. */
#pragma once

#include <stddef.h>

enum { POOL_MAX_THREADS = 256 };

typedef struct pool pool;

/* `thread` is below pool_threads, and no two tasks running at once share it. */
typedef void pool_task(void *context, size_t index, int thread);

/* Has fewer threads than asked if the system refuses to start more. */
pool *pool_new(int threads);
void pool_free(pool *p);
int pool_threads(const pool *p);

/* Runs task(context, i, thread) for each i below `count`, and returns when all have ended. Each
 * thread starts on its own run of neighbouring indices, then helps with the others', so a thread
 * that the system has set aside delays only the few tasks in its hands. */
void pool_run(pool *p, size_t count, pool_task *task, void *context);
