/* Measuring this CPU's limits, with the same threads and vectors as the kernels. */
#include "base/clock.h"
#include "kernels_invariant/cpu/entries.h"

enum {
    PIECE = 1 << 20,
    PIECES = 512, /* well past the largest last-level caches' share of a core */
    CHAINS = 12,  /* enough to hide a fused multiply-add's latency on two pipes */
    CHAIN_STEPS = 1 << 17,
    ROUNDS = 5,
};

typedef struct {
    char *memory;
    size_t streams; /* read side by side: some memory systems go faster with several */
    volatile float sink[POOL_MAX_THREADS];
} probe;

static void fill_task(void *context, size_t index, int thread)
{
    (void)thread;
    memset(((probe *)context)->memory + index * PIECE, 1, PIECE);
}

static void read_task(void *context, size_t index, int thread)
{
    probe *p = context;
    const char *piece = p->memory + index * PIECE;
    size_t length = PIECE / p->streams;
    vi seen = {0};
    for (size_t at = 0; at < length; at += 64)
        for (const char *line = piece + at; line < piece + PIECE; line += length) {
            __builtin_prefetch((const void *)((uintptr_t)line + 2048), 0, 2);
            seen |= (vi)vload(line);
        }
    p->sink[thread] = (float)seen[0];
}

static void fma_task(void *context, size_t index, int thread)
{
    vf chains[CHAINS], factor = vsplat(1.0f / (float)(index + 2));
    UNROLL
    for (int i = 0; i < CHAINS; i++)
        chains[i] = vsplat((float)i);
    for (int step = 0; step < CHAIN_STEPS; step++) {
        UNROLL
        for (int i = 0; i < CHAINS; i++)
            chains[i] = vfma(chains[i], factor, factor);
    }
    UNROLL
    for (int i = 1; i < CHAINS; i++)
        chains[0] += chains[i];
    ((probe *)context)->sink[thread] = vtree(chains[0]);
}

static double best_rate(device *d, size_t tasks, pool_task *task, probe *p, double work_per_task)
{
    double best = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double start = clock_seconds();
        pool_run(d->threads, tasks, task, p);
        double rate = (double)tasks * work_per_task / (clock_seconds() - start);
        best = MAX(best, rate);
    }
    return best;
}

status cpu_measure_peaks(device *d, device_peaks *out, diag *err)
{
    probe p = {0};
    TRY(d->ops->alloc(d, (size_t)PIECES * PIECE, "measuring bandwidth", (void **)&p.memory, err));
    pool_run(d->threads, PIECES, fill_task, &p);
    *out = (device_peaks){0};
    for (p.streams = 1; p.streams <= 4; p.streams *= 2) {
        double rate = best_rate(d, PIECES, read_task, &p, PIECE);
        out->bytes_per_second = MAX(out->bytes_per_second, rate);
    }
    d->ops->release(d, p.memory, (size_t)PIECES * PIECE);
    out->fmas_per_second = best_rate(d, 64 * (size_t)pool_threads(d->threads), fma_task, &p,
                                     (double)CHAIN_STEPS * CHAINS * LANES);
    return OK;
}
