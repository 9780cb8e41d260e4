/* The matmul, in the order that suits the batch: one chain over all of k, or two where the rows
 * are too few to keep the FMA units busy. A matrix with too few panels for the threads has k split
 * among them too. */
#include "kernels_fast/cpu/entries.h"
#include "kernels_invariant/cpu/codes_product.h"

enum { MOST_SPLIT_ROWS = 48 }; /* above this, a split's partial sums cost more than it gains */

/* What one task has added up. A panel's first counts the arrivals of them all. */
typedef struct {
    _Alignas(64) float sums[MOST_SPLIT_ROWS][PANEL];
    atomic_int arrived;
} partial;

typedef struct {
    const matmul_args *args;
    int32_t chunks;    /* of k */
    int32_t ways;      /* tasks for each panel */
    partial *partials; /* one for each task */
} k_split;

size_t fast_matmul_bytes(int threads)
{
    return 2 * PIECES_A_THREAD * (size_t)threads * sizeof(partial);
}

INLINE vf approximate_sigmoid(vf gate, vf x)
{
    return x / (1.0f + vexp2_cubic(vmin(gate * -EXP_LOG2E, vsplat(EXP_RANGE))));
}

/* Under any profile. */
INLINE void plain_product(const profile *rules, const product *p)
{
    (void)rules;
    split_product(p);
}

static void strip_task(void *context, size_t index, int thread)
{
    (void)thread;
    multiply_strip(plain_product, approximate_sigmoid, PRODUCT_CHAIN, context, index);
}

static void codes_task(void *context, size_t index, int thread)
{
    multiply_codes(NULL, approximate_sigmoid, PRODUCT_CHAIN, context, index, thread);
}

/* Whichever task finishes a panel adds up its parts, in order of k. */
static void part_task(void *context, size_t index, int thread)
{
    (void)thread;
    const k_split *how = context;
    const matmul_args *a = how->args;
    int32_t panel = (int32_t)index / how->ways, way = (int32_t)index % how->ways;
    partial *parts = how->partials + panel * how->ways;
    int32_t first = way * how->chunks / how->ways, end = (way + 1) * how->chunks / how->ways;
    for (int32_t chunk = first; chunk < end; chunk++) {
        product p = chunk_product(a, 0, a->n_rows, panel, chunk * PRODUCT_CHUNK, parts[way].sums);
        p.mode = chunk == first ? PRODUCT_SET : PRODUCT_CHAIN;
        split_product(&p);
    }
    if (!arrives_last(&parts->arrived, how->ways))
        return;
    for (int32_t other = 1; other < how->ways; other++)
        for (int32_t row = 0; row < a->n_rows; row++)
            for (int j = 0; j < PANEL; j += LANES)
                vstore(parts->sums[row] + j,
                       vload(parts->sums[row] + j) + vload(parts[other].sums[row] + j));
    finish_rows(approximate_sigmoid, a, outputs_of(a, 0, panel), a->n_rows, parts->sums);
}

void fast_matmul(kernel_table *table, const matmul_args *a)
{
    pool *threads = table->device->threads;
    int32_t panels = panels_of(a->weights), chunks = CEIL_DIV(a->weights->inputs, PRODUCT_CHUNK);
    int32_t ways = MIN(CEIL_DIV(PIECES_A_THREAD * pool_threads(threads), panels), chunks);
    bool codes = a->weights->format.codes;
    if (!codes && ways > 1 && pool_threads(threads) > 1 && a->n_rows <= MOST_SPLIT_ROWS) {
        k_split how = {a, chunks, ways, ((fast_table *)table)->matmul};
        pool_run(threads, (size_t)panels * (size_t)ways, part_task, &how);
    } else {
        matmul_cut cut = cut_matmul(table, a);
        pool_run(threads, cut.n_tasks, codes ? codes_task : strip_task, &cut);
    }
}
