/* The matmul, by the shape of the batch. Two rows split k within a thread. A matrix with too few
 * panels for the threads has k split among them too. A large batch gains from neither: it takes
 * narrower operands where those are faster, and otherwise the invariant kernel's tiles. */
#include "kernels_fast/cpu/entries.h"

enum {
    CHAIN_ROWS = 2, /* one row waits for memory alone, and three gain nothing from more chains */
    MOST_ROWS = 48, /* above this, a split's partial sums cost more than it gains */
};

/* What one task has added up. A panel's first counts the arrivals of them all. */
typedef struct {
    _Alignas(64) float sums[MOST_ROWS][PANEL];
    atomic_int arrived;
} partial;

typedef struct {
    const matmul_args *args;
    int32_t chunks;    /* of k */
    int32_t ways;      /* tasks for each panel */
    partial *partials; /* one for each task, if there are several ways */
} plan;

arena fast_matmul_needs(int threads)
{
    return (arena){.shared_bytes = 2 * PIECES_A_THREAD * (size_t)threads * sizeof(partial)};
}

static void multiply_part(const plan *how, int32_t panel, int32_t way, partial *into)
{
    const matmul_args *a = how->args;
    const matrix *m = a->weights;
    size_t row_bytes = PANEL * dtype_size(m->type);
    size_t ahead = a->n_rows == 1 ? STREAM_AHEAD : PRODUCT_CHUNK * row_bytes;
    int32_t first = way * how->chunks / how->ways, end = (way + 1) * how->chunks / how->ways;
    for (int32_t chunk = first; chunk < end; chunk++) {
        int32_t k = chunk * PRODUCT_CHUNK;
        const char *weights = (const char *)m->packed + panel * panel_bytes(m) + k * row_bytes;
        split_product(&(product){.mode = chunk == first ? PRODUCT_SET : PRODUCT_CHAIN,
                                 .rows = a->n_rows,
                                 .k = MIN(m->inputs - k, PRODUCT_CHUNK),
                                 .a = (const float *)a->in + operand_index(a->n_rows, 0, k),
                                 .a_stride = PRODUCT_CHUNK,
                                 .type = m->type,
                                 .panel = weights,
                                 .c = into->sums[0],
                                 .c_stride = PANEL,
                                 .next = (const void *)((uintptr_t)weights + ahead)});
    }
}

/* Whichever task finishes a panel adds up its parts, in order of k. */
static void panel_task(void *context, size_t index, int thread)
{
    (void)thread;
    const plan *how = context;
    int32_t panel = (int32_t)index / how->ways, way = (int32_t)index % how->ways;
    partial alone, *parts = how->ways > 1 ? how->partials + panel * how->ways : &alone;
    multiply_part(how, panel, way, &parts[way]);
    if (how->ways > 1 && !arrives_last(&parts->arrived, how->ways))
        return;
    for (int32_t row = 0; row < how->args->n_rows; row++) {
        float *total = parts->sums[row];
        for (int32_t other = 1; other < how->ways; other++)
            for (int j = 0; j < PANEL; j += LANES)
                vstore(total + j, vload(total + j) + vload(parts[other].sums[row] + j));
    }
    finish_rows(approximate_gate, how->args, outputs_of(how->args, 0, panel), how->args->n_rows,
                parts->sums);
}

void fast_matmul(kernel_table *table, const matmul_args *a)
{
    fast_table *t = (fast_table *)table;
    const matrix *m = a->weights;
    pool *threads = table->device->threads;
    plan how = {.args = a,
                .chunks = CEIL_DIV(m->inputs, PRODUCT_CHUNK),
                .ways = 1,
                .partials = (partial *)t->matmul.base};
    int32_t panels = panels_of(m);
    if (pool_threads(threads) > 1 && a->n_rows <= MOST_ROWS)
        how.ways = MIN(CEIL_DIV(PIECES_A_THREAD * pool_threads(threads), panels), how.chunks);
#ifdef SIMD_AVX2
    if (panels >= pool_threads(threads) && narrow_matmul_suits(a)) {
        narrow_matmul(t, a);
        return;
    }
#endif
    if (how.ways == 1 && a->n_rows != CHAIN_ROWS)
        cpu_matmul(&t->plain.base, a);
    else
        pool_run(threads, (size_t)panels * (size_t)how.ways, panel_task, &how);
}
