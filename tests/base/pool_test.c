#include "base/pool.h"

#include <unistd.h>

#include "tests/support/support.h"

enum { MOST_TASKS = 250 }; /* enough for a thread to take as many at once as it ever does */

typedef struct {
    int runs[MOST_TASKS];
    int busy[8];
    int shared_thread;
} tally;

static void count(void *context, size_t index, int thread)
{
    tally *t = context;
    if (t->busy[thread]++)
        t->shared_thread = 1;
    t->runs[index]++;
    t->busy[thread]--;
}

START_TEST(every_task_runs_once_whether_workers_spin_or_sleep)
{
    pool *p = pool_new(_i);
    for (size_t round = 0; round < 2000; round++) {
        tally t = {0};
        size_t n = round % MOST_TASKS;
        if (round % 500 == 7)
            usleep(50000);
        pool_run(p, n, count, &t);
        for (size_t i = 0; i < MOST_TASKS; i++)
            if (t.runs[i] != (i < n) || t.shared_thread)
                ck_abort_msg("round %zu: task %zu ran %d times", round, i, t.runs[i]);
    }
    pool_free(p);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_task_runs_once_whether_workers_spin_or_sleep, 1, 6);
}
