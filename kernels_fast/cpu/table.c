#include "kernels_fast/cpu/entries.h"
#include "kernels_fast/fast.h"
#include "kernels_invariant/cpu/cpu.h"

static size_t arena_bytes(const device *d, const arena *a)
{
    return a->shared_bytes + (size_t)pool_threads(d->threads) * a->thread_bytes;
}

/* A gap follows each thread's part, or a core's prefetcher would take its neighbour's lines. */
static status reserve(device *d, arena needs, arena *out, diag *err)
{
    enum { LINES = 256, GAP = 8192 };
    *out = (arena){NULL, ROUND_UP(needs.shared_bytes, LINES),
                   ROUND_UP(needs.thread_bytes, LINES) + GAP};
    return d->ops->alloc(d, arena_bytes(d, out), "the fast kernels' scratch memory",
                         (void **)&out->base, err);
}

static void release(device *d, const arena *a)
{
    if (a->base)
        d->ops->release(d, a->base, arena_bytes(d, a));
}

static void close_table(kernel_table *table)
{
    fast_table *t = (fast_table *)table;
    release(table->device, &t->matmul);
    release(table->device, &t->attention);
    t->original->close(t->original);
    free(t);
}

static status take_over(unsigned operations, kernel_table **table, diag *err)
{
    fast_table *t = mem_new(1, sizeof *t);
    t->original = *table;
    t->table = *(cpu_table *)*table;

    kernel_table *base = *table = &t->table.base;
    device *d = base->device;
    int threads = pool_threads(d->threads);
    base->close = close_table;
    if (operations & FAST_MATMUL) {
        base->matmul = fast_matmul;
        TRY(reserve(d, fast_matmul_needs(threads), &t->matmul, err));
    }
    if (operations & FAST_ATTENTION) {
        base->attention = fast_attention;
        TRY(reserve(d, fast_attention_needs(&base->limits, threads), &t->attention, err));
    }
    return OK;
}

const fast_set SIMD_NAME(fast_set) = {&SIMD_NAME(kernels), take_over};
