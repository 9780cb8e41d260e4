/* The matmul, in the order that suits the batch. One row adds up chunks of k, two or three deal k
 * out among several chains, and more make one chain of all of it. A matrix with too few panels for
 * the threads has k split among them too. */
#include "kernels_fast/cpu/entries.h"

enum { MOST_SPLIT_ROWS = 48 }; /* above this, a split's partial sums cost more than it gains */

enum { BLOCK_ROWS = 72 }; /* in one task, as in the invariant kernel */

/* Inlined, since gcc drops a call to a function that only prefetches. */
INLINE void prefetch_outputs(panel_outputs to, int32_t rows)
{
    for (int32_t row = 0; row < rows; row++)
        for (int32_t j = 0; j < to.width; j += HALF_PANEL)
            __builtin_prefetch(to.first + (size_t)row * to.stride + j, 1);
}

static int32_t block_rows(int32_t n_rows)
{
    return MIN(ROUND_UP(CEIL_DIV(n_rows, CEIL_DIV(n_rows, BLOCK_ROWS)), TILE_ROWS), BLOCK_ROWS);
}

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
    const matmul_args *a = how->args;
    const matrix *m = a->weights;
    size_t row_bytes = PANEL * dtype_size(m->type);
    bool one_pass = at->n_rows <= ((int)TILE_WORDS == PANEL_WORDS ? WIDE_ROWS : 1);
    size_t ahead = one_pass ? STREAM_AHEAD : PRODUCT_CHUNK * row_bytes;
    const char *panel = (const char *)m->packed + (size_t)at->panel * panel_bytes(m);
    product p = {.mode = PRODUCT_SET,
                 .rows = at->n_rows,
                 .a_stride = PRODUCT_CHUNK,
                 .type = m->type,
                 .c = into->sums[0],
                 .c_stride = PANEL};
    int32_t end = (at->way + 1) * how->chunks / how->ways;
    for (int32_t chunk = at->way * how->chunks / how->ways; chunk < end; chunk++) {
        int32_t k = chunk * PRODUCT_CHUNK;
        p.k = MIN(m->inputs - k, PRODUCT_CHUNK);
        p.a = (const float *)a->in + operand_index(a->n_rows, at->first_row, k);
        p.panel = panel + (size_t)k * row_bytes;
        p.next = (const void *)((uintptr_t)p.panel + ahead);
        if (chunk + 1 == end)
            prefetch_outputs(at->to, p.rows);
        /* One row waits for memory, and streams it best as the invariant kernel does. */
        (p.rows == 1 ? fma_product : split_product)(&p);
        p.mode = p.rows == 1 ? PRODUCT_ADD : PRODUCT_CHAIN;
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
