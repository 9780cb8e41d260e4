/* Measuring this CPU's limits, with the same threads and vectors as the kernels. */
#include "base/clock.h"
#include "kernels_invariant/cpu/entries.h"

enum {
    PIECE = 1 << 20,
    PIECES = 512,      /* well past the largest last-level caches' share of a core */
    STAGGER = 17 * 64, /* between streams, as between a matrix's planes */
    /* Enough to hide a fused multiply-add's latency: on two pipes, and on Arm's four. */
    CHAINS = LANES == 4 ? 16 : 12,
    CHAIN_STEPS = 1 << 17,
};

typedef struct {
    char *memory;
    volatile float sink[POOL_MAX_THREADS];
} probe;

static void fill_task(void *context, size_t index, int thread)
{
    (void)thread;
    memset(((probe *)context)->memory + index * PIECE, 1, PIECE);
}

/* `streams` and `ahead` are constants. */
INLINE void read_piece(size_t streams, size_t ahead, probe *p, size_t index, int thread)
{
    size_t length = PIECE / streams, apart = PIECES * length + STAGGER;
    const char *first = p->memory + index * length;
    vi seen = {0};
    for (size_t at = 0; at < length; at += 64) {
        UNROLL
        for (size_t stream = 0; stream < streams; stream++) {
            const char *line = first + stream * apart + at;
            if (ahead)
                __builtin_prefetch((const void *)((uintptr_t)line + ahead), 0, 2);
            UNROLL
            for (size_t part = 0; part < 64; part += sizeof(vi))
                seen |= (vi)vload(line + part);
        }
    }
    p->sink[thread] = (float)seen[0];
}

/* Memory systems differ in how many streams they like, and in how far ahead to prefetch. */
#define EACH_READER(X) X(1, 2048) X(4, 0) X(4, 512) X(8, 256)
#define DEFINE_READER(streams, ahead)                                                              \
    static void read_##streams##_##ahead(void *context, size_t index, int thread)                  \
    {                                                                                              \
        read_piece(streams, ahead, context, index, thread);                                        \
    }
#define LIST_READER(streams, ahead) read_##streams##_##ahead,

EACH_READER(DEFINE_READER)
static pool_task *const readers[] = {EACH_READER(LIST_READER)};

/* Each chain is the addend, which NEON overwrites: any other form needs copies, and reads low. */
static void fma_task(void *context, size_t index, int thread)
{
    vf chains[CHAINS], factor = vsplat(1.0f / (float)(index + 2));
    UNROLL
    for (int i = 0; i < CHAINS; i++)
        chains[i] = vsplat((float)i);
    for (int step = 0; step < CHAIN_STEPS; step++) {
        UNROLL
        for (int i = 0; i < CHAINS; i++)
            chains[i] = vaccumulate(factor, factor, chains[i]);
    }
    UNROLL
    for (int i = 1; i < CHAINS; i++)
        chains[0] += chains[i];
    ((probe *)context)->sink[thread] = vtree(chains[0]);
}

/* The median of three rounds. */
static double sustained_rate(device *d, size_t tasks, pool_task *task, probe *p,
                             double work_per_task)
{
    double seconds[3];
    for (size_t round = 0; round < COUNT_OF(seconds); round++) {
        double start = clock_seconds();
        pool_run(d->threads, tasks, task, p);
        seconds[round] = clock_seconds() - start;
    }
    double low = MIN(seconds[0], seconds[1]), high = MAX(seconds[0], seconds[1]);
    return (double)tasks * work_per_task / MAX(low, MIN(high, seconds[2]));
}

status cpu_measure_peaks(device *d, device_peaks *out, diag *err)
{
    probe p = {0};
    size_t pieces = PIECES + 1; /* staggered streams run into one more */
    TRY(d->ops->alloc(d, pieces * PIECE, "measuring bandwidth", (void **)&p.memory, err));
    pool_run(d->threads, pieces, fill_task, &p);
    *out = (device_peaks){0};
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        double rate = sustained_rate(d, PIECES, readers[i], &p, PIECE);
        out->bytes_per_second = MAX(out->bytes_per_second, rate);
    }
    d->ops->release(d, p.memory, pieces * PIECE);
    out->fmas_per_second = sustained_rate(d, 64 * (size_t)pool_threads(d->threads), fma_task, &p,
                                          (double)CHAIN_STEPS * CHAINS * LANES);
    return OK;
}
