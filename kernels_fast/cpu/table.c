#include "kernels_fast/cpu/entries.h"
#include "kernels_fast/fast.h"
#include "kernels_invariant/cpu/cpu.h"

static void close_table(kernel_table *table)
{
    fast_table *t = (fast_table *)table;
    table->device->ops->release(table->device, t->matmul, t->bytes);
    t->original->close(t->original);
    free(t);
}

/* A gap follows each thread's part, or a core's prefetcher would take its neighbour's lines. */
static status reserve(fast_table *t, device *d, diag *err)
{
    enum { LINES = 256, GAP = 8192 };
    int threads = pool_threads(d->threads);
    size_t first = ROUND_UP(fast_matmul_bytes(threads), LINES);
    arena needs = fast_attention_needs(&t->table.base.limits, threads), *a = &t->attention;
    *a = (arena){NULL, ROUND_UP(needs.shared_bytes, LINES),
                 ROUND_UP(needs.thread_bytes, LINES) + GAP};
    t->bytes = first + a->shared_bytes + (size_t)threads * a->thread_bytes;
    TRY(d->ops->alloc(d, t->bytes, "the fast kernels' scratch memory", &t->matmul, err));
    a->base = (char *)t->matmul + first;
    return OK;
}

static status take_over(unsigned operations, kernel_table **table, diag *err)
{
    fast_table *t = mem_new(1, sizeof *t);
    t->original = *table;
    t->table = *(cpu_table *)*table;

    kernel_table *base = *table = &t->table.base;
    base->close = close_table;
    if (operations & FAST_MATMUL)
        base->matmul = fast_matmul;
    if (operations & FAST_ATTENTION)
        base->attention = fast_attention;
    return reserve(t, base->device, err);
}

const fast_set SIMD_NAME(fast_set) = {&SIMD_NAME(kernels), take_over};
