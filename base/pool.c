#include "base/pool.h"

#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/device/cpu.h"
#include "base/mem.h"

/* Kernels follow each other within microseconds, so a waiting thread spins, then offers its core
 * to others, and only then sleeps. */
enum { SPINS_BEFORE_YIELD = 1 << 10, SPINS_BEFORE_SLEEP = SPINS_BEFORE_YIELD + (1 << 11) };

typedef struct {
    /* The indices not yet taken: the next in the low half, the end in the high half. Taking one
     * holds the round open, so the taker may then read the pool's task and context. */
    _Alignas(128) _Atomic uint64_t share;
    pool *owner;
    pthread_t thread;
} worker;

struct pool {
    worker workers[POOL_MAX_THREADS];
    int threads;
    pool_task *task;
    void *context;
    _Alignas(128) _Atomic size_t unfinished;
    _Alignas(128) _Atomic uint64_t round;
    _Atomic int sleepers;
    _Atomic bool stopping;
    pthread_mutex_t lock;
    pthread_cond_t wake;
};

static void relax(unsigned spins)
{
    if (spins < SPINS_BEFORE_YIELD)
        cpu_pause();
    else
        sched_yield();
}

/* The owner takes from the front and helpers from the back, which keeps the owner's reads in
 * order. Taking waits for the last task's stores, so the owner takes several while many are left.
 * Returns how many it took, from *first. */
static size_t take(worker *from, bool own, size_t *first)
{
    enum { MOST_AT_ONCE = 8, LEFT_FOR_EACH = 12 };
    uint64_t share = atomic_load(&from->share);
    while ((uint32_t)share < share >> 32) {
        size_t left = (share >> 32) - (uint32_t)share;
        size_t n = own ? MIN(CEIL_DIV(left, LEFT_FOR_EACH), MOST_AT_ONCE) : 1;
        *first = own ? (uint32_t)share : (share >> 32) - 1;
        uint64_t rest = own ? share + n : share - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&from->share, &share, rest))
            return n;
    }
    return 0;
}

static void work(pool *p, int thread)
{
    size_t done = 0, first, n;
    for (int i = 0; i < p->threads; i++)
        for (; (n = take(&p->workers[(thread + i) % p->threads], i == 0, &first)); done += n)
            for (size_t index = first; index < first + n; index++)
                p->task(p->context, index, thread);
    if (done)
        atomic_fetch_sub(&p->unfinished, done);
}

static uint64_t await_round(pool *p, uint64_t seen)
{
    for (unsigned spins = 0; spins < SPINS_BEFORE_SLEEP; spins++) {
        uint64_t round = atomic_load(&p->round);
        if (round != seen)
            return round;
        relax(spins);
    }
    pthread_mutex_lock(&p->lock);
    atomic_fetch_add(&p->sleepers, 1);
    while (atomic_load(&p->round) == seen)
        pthread_cond_wait(&p->wake, &p->lock);
    atomic_fetch_sub(&p->sleepers, 1);
    pthread_mutex_unlock(&p->lock);
    return atomic_load(&p->round);
}

static void *worker_main(void *argument)
{
    worker *self = argument;
    pool *p = self->owner;
    cpu_set_ieee_mode();
    for (uint64_t seen = await_round(p, 0); !atomic_load(&p->stopping); seen = await_round(p, seen))
        work(p, (int)(self - p->workers));
    return NULL;
}

static void start_round(pool *p)
{
    atomic_fetch_add(&p->round, 1);
    if (atomic_load(&p->sleepers)) {
        pthread_mutex_lock(&p->lock);
        pthread_cond_broadcast(&p->wake);
        pthread_mutex_unlock(&p->lock);
    }
}

pool *pool_new(int threads)
{
    pool *p = aligned_alloc(_Alignof(pool), sizeof *p);
    if (!p)
        abort();
    memset(p, 0, sizeof *p);
    pthread_mutex_init(&p->lock, NULL);
    pthread_cond_init(&p->wake, NULL);
    for (p->threads = 1; p->threads < MIN(threads, POOL_MAX_THREADS); p->threads++) {
        worker *w = &p->workers[p->threads];
        w->owner = p;
        if (pthread_create(&w->thread, NULL, worker_main, w) != 0)
            break;
    }
    return p;
}

void pool_free(pool *p)
{
    if (!p)
        return;
    atomic_store(&p->stopping, true);
    start_round(p);
    for (int i = 1; i < p->threads; i++)
        pthread_join(p->workers[i].thread, NULL);
    pthread_cond_destroy(&p->wake);
    pthread_mutex_destroy(&p->lock);
    free(p);
}

int pool_threads(const pool *p)
{
    return p->threads;
}

void pool_run(pool *p, size_t count, pool_task *task, void *context)
{
    assert(count <= UINT32_MAX);
    if (count <= 1 || p->threads == 1) {
        for (size_t i = 0; i < count; i++)
            task(context, i, 0);
        return;
    }
    p->task = task;
    p->context = context;
    atomic_store(&p->unfinished, count);
    uint64_t threads = (uint64_t)p->threads;
    for (uint64_t i = 0; i < threads; i++)
        atomic_store(&p->workers[i].share, count * (i + 1) / threads << 32 | count * i / threads);
    start_round(p);
    work(p, 0);
    for (unsigned spins = 0; atomic_load(&p->unfinished); spins += spins < SPINS_BEFORE_YIELD)
        relax(spins);
}
