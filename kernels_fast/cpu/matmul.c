/* The matmul, by the shape of the batch. Few rows split k within a thread. A matrix with too few
 * panels for the threads has k split among them too. A large batch gains from neither, and takes
 * the invariant kernel's tiles. */
#include "kernels_fast/cpu/entries.h"
#include "kernels_invariant/cpu/simd_math.h"

enum {
    MOST_ROWS = 48,      /* above this, a split's partial sums cost more than it gains */
    STREAM_AHEAD = 2048, /* bytes between a lone pass over weights and its prefetch */
};

/* What one task has added up. A panel's first counts the arrivals of them all. */
typedef struct {
    _Alignas(64) float sums[MOST_ROWS][PANEL];
    atomic_int arrived;
} partial;

typedef struct {
    const matmul_args *args;
    int32_t width, chunks; /* outputs in a panel; chunks of k */
    int32_t ways;          /* tasks for each panel */
    partial *partials;     /* one for each task, if there are several ways */
} plan;

arena fast_matmul_needs(int threads)
{
    return (arena){.shared_bytes = 2 * PIECES_A_THREAD * (size_t)threads * sizeof(partial)};
}

INLINE vf approximate_silu(vf gate)
{
    return gate / (1.0f + vexp2_cubic(vmin(gate * -EXP_LOG2E, vsplat(EXP_RANGE))));
}

static void add_bias(const matrix *m, int32_t first, int32_t width, float *sums)
{
    for (int32_t j = 0; j < PANEL; j += LANES) {
        int32_t column = MIN(first + j % width, m->outputs);
        const float *bias = m->bias + j / width * m->outputs + column;
        vstore(sums + j, vload(sums + j) + vload_some(bias, m->outputs - column, 0));
    }
}

static void store_row(const plan *how, int32_t row, int32_t panel, float *sums)
{
    const matmul_args *a = how->args;
    const matrix *m = a->weights;
    int32_t first = panel * how->width, count = MIN(how->width, m->outputs - first);
    if (m->bias)
        add_bias(m, first, how->width, sums);
    for (int32_t j = 0; m->gated && j < count; j += LANES)
        vstore((float *)a->out + operand_index(a->n_rows, row, first + j),
               approximate_silu(vload(sums + j)) * vload(sums + HALF_PANEL + j));
    for (int32_t j = 0; !m->gated && j < count; j += LANES) {
        float *out = (float *)a->out + (size_t)row * (size_t)m->outputs + first + j;
        vf before = a->accumulate ? vload_some(out, count - j, 0) : vsplat(0.0f);
        vstore_some(out, count - j, before + vload(sums + j));
    }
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
        const char *weights = (const char *)m->packed + ((size_t)panel * m->inputs + k) * row_bytes;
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
        store_row(how, row, panel, total);
    }
}

void fast_matmul(kernel_table *table, const matmul_args *a)
{
    fast_table *t = (fast_table *)table;
    const matrix *m = a->weights;
    pool *threads = table->device->threads;
    plan how = {.args = a,
                .width = m->gated ? HALF_PANEL : PANEL,
                .chunks = CEIL_DIV(m->inputs, PRODUCT_CHUNK),
                .ways = 1,
                .partials = (partial *)t->matmul.base};
    int32_t panels = CEIL_DIV(m->outputs, how.width);
    if (pool_threads(threads) > 1 && a->n_rows <= MOST_ROWS)
        how.ways = MIN(CEIL_DIV(PIECES_A_THREAD * pool_threads(threads), panels), how.chunks);
    if (how.ways == 1 && a->n_rows > FEW_ROWS)
        cpu_matmul(&t->plain.base, a);
    else
        pool_run(threads, (size_t)panels * (size_t)how.ways, panel_task, &how);
}
