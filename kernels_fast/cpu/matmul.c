/* The matmul, in the order that suits the batch: one chain over all of k, or two where the rows
 * are too few to keep the FMA units busy. A matrix with too few panels for the threads has k split
 * among them too. */
#include "kernels_fast/cpu/entries.h"
#include "kernels_invariant/cpu/matrix.h"

enum { MOST_SPLIT_ROWS = 48 }; /* above this, a split's partial sums cost more than it gains */

/* What one task has added up. A panel's first counts the arrivals of them all. */
typedef struct {
    _Alignas(64) float sums[BLOCK_ROWS][PANEL];
    atomic_int arrived;
} partial;

typedef struct {
    const matmul_args *args;
    int32_t chunks; /* of k */
    int32_t ways;   /* tasks for each panel and block of rows; with several, there is one block */
    partial *partials; /* one for each task, if there are several ways */
} plan;

typedef struct {
    int32_t first_row, n_rows, panel, way;
    panel_outputs to;
} task;

arena fast_matmul_needs(int threads)
{
    return (arena){.shared_bytes = 2 * PIECES_A_THREAD * (size_t)threads * sizeof(partial)};
}

INLINE vf approximate_gate(vf gate, vf up)
{
    return gate / (1.0f + vexp2_cubic(vmin(gate * -EXP_LOG2E, vsplat(EXP_RANGE)))) * up;
}

static void multiply_part(const plan *how, const task *at, partial *into)
{
    int32_t first = at->way * how->chunks / how->ways,
            end = (at->way + 1) * how->chunks / how->ways;
    for (int32_t chunk = first; chunk < end; chunk++) {
        product p = chunk_product(how->args, at->first_row, at->n_rows, at->panel,
                                  chunk * PRODUCT_CHUNK, into->sums);
        p.mode = chunk == first ? PRODUCT_SET : PRODUCT_CHAIN;
        if (chunk + 1 == end)
            prefetch_outputs(at->to, p.rows);
        split_product(&p);
    }
}

/* Whichever task finishes a panel adds up its parts, in order of k. */
static void panel_task(void *context, size_t index, int thread)
{
    (void)thread;
    const plan *how = context;
    const matmul_args *a = how->args;
    int32_t tile = (int32_t)index / how->ways, each = block_rows(a->n_rows);
    task at = {.first_row = tile / panels_of(a->weights) * each,
               .panel = tile % panels_of(a->weights),
               .way = (int32_t)index % how->ways};
    at.n_rows = MIN(each, a->n_rows - at.first_row);
    at.to = outputs_of(a, at.first_row, at.panel);

    partial alone, *parts = how->ways > 1 ? how->partials + at.panel * how->ways : &alone;
    multiply_part(how, &at, &parts[at.way]);
    if (how->ways > 1 && !arrives_last(&parts->arrived, how->ways))
        return;
    for (int32_t other = 1; other < how->ways; other++)
        for (int32_t row = 0; row < at.n_rows; row++)
            for (int j = 0; j < PANEL; j += LANES)
                vstore(parts->sums[row] + j,
                       vload(parts->sums[row] + j) + vload(parts[other].sums[row] + j));
    finish_rows(approximate_gate, a, at.to, at.n_rows, parts->sums);
}

void fast_matmul(kernel_table *table, const matmul_args *a)
{
    pool *threads = table->device->threads;
    plan how = {.args = a,
                .chunks = CEIL_DIV(a->weights->inputs, PRODUCT_CHUNK),
                .ways = 1,
                .partials = (partial *)((fast_table *)table)->matmul.base};
    int32_t panels = panels_of(a->weights), blocks = CEIL_DIV(a->n_rows, block_rows(a->n_rows));
    if (pool_threads(threads) > 1 && a->n_rows <= MOST_SPLIT_ROWS)
        how.ways = MIN(CEIL_DIV(PIECES_A_THREAD * pool_threads(threads), panels), how.chunks);
    pool_run(threads, (size_t)blocks * (size_t)panels * (size_t)how.ways, panel_task, &how);
}
