/* What the fast CPU kernels' own files share. Like the invariant ones, they are compiled once for
 * each instruction set. */
#pragma once

#include <stdatomic.h>

#include "kernels_invariant/cpu/entries.h"
#include "kernels_invariant/cpu/simd_math.h"

enum {
    /* Up to this many rows leave a tile too few chains to hide the latency of an FMA. */
    FEW_ROWS = 3,
    /* A step's work is cut into about this many pieces for each thread, where it has fewer. */
    PIECES_A_THREAD = 4,
};

/* Memory for one entry: a part that its threads share, and a part for each thread. */
typedef struct {
    char *base;
    size_t shared_bytes, thread_bytes;
} arena;

typedef struct {
    cpu_table table;        /* a copy of the original, with entries replaced */
    kernel_table *original; /* owns what the copy points to */
    void *matmul;           /* its memory, which the arena follows */
    arena attention;
    size_t bytes; /* of both */
} fast_table;

static inline void *own_part(const arena *a, int thread)
{
    return a->base + a->shared_bytes + (size_t)thread * a->thread_bytes;
}

/* True for the last of `count` pieces to arrive, which can then read what the others wrote, and
 * leaves the counter at zero for the next call. */
static inline bool arrives_last(atomic_int *arrived, int32_t count)
{
    if (atomic_fetch_add_explicit(arrived, 1, memory_order_acq_rel) + 1 < count)
        return false;
    atomic_store_explicit(arrived, 0, memory_order_relaxed);
    return true;
}

#define split_product SIMD_NAME(split_product)
#define fast_matmul SIMD_NAME(fast_matmul)
#define fast_matmul_bytes SIMD_NAME(fast_matmul_bytes)
#define fast_attention SIMD_NAME(fast_attention)
#define fast_attention_needs SIMD_NAME(fast_attention_needs)

/* As fma_product, but few rows deal k out among several chains, which are added at the end. */
void split_product(const product *p);

void fast_matmul(kernel_table *t, const matmul_args *a);
void fast_attention(kernel_table *t, const attention_args *a);

/* The sizes of each entry's memory, which must start zeroed. */
size_t fast_matmul_bytes(int threads);
arena fast_attention_needs(const kernel_limits *limits, int threads);
