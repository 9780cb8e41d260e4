/* What LoRA adapters add to a matrix's products. Rows of one adapter go through its factors
 * together, wherever they lie in the step. */
#include "kernels_invariant/cpu/entries.h"
#include "kernels_invariant/math/adapt_work.h"

enum {
    GROUP_ROWS = MIN(TILE_ROWS, 6),
    BAND_VECTORS = FACTOR_BAND / LANES,
    SLAB_ROWS = 256, /* that are grouped at a time */
    TASK_CHUNKS = 8,
    TASK_OUTPUTS = 2048,
    STRIDE = MAX_RANK + FACTOR_BAND, /* between a group's inputs; they meet in no set of a cache */
    AHEAD = 2048,                    /* bytes of a factor that are on their way */
};

_Static_assert((int)PRODUCT_CHUNK <= (int)MAX_RANK, "a chunk fits where a row of A x does");

typedef struct {
    int32_t adapter, n, rows[GROUP_ROWS];
} row_group;

typedef struct {
    const adapt_args *args;
    dtype type;
    chain_layout chains;
    size_t n_groups;
    row_group groups[SLAB_ROWS];
} slab;

size_t cpu_adapt_work_bytes(const kernel_table *t, const adaptation *with)
{
    return chains_bytes(t, with);
}

INLINE vf load_factor(dtype type, const char *row, int v)
{
    typedef uint16_t halves __attribute__((vector_size(2 * LANES)));
    if (type == DTYPE_F32)
        return vload(row + v * sizeof(vf));
    halves narrow;
    memcpy(&narrow, row + v * sizeof narrow, sizeof narrow);
    return (vf)(__builtin_convertvector(narrow, vu) << 16);
}

/* out = the chains of a band with n inputs of each row. `type` and `rows` are constants. */
INLINE void chains_of(dtype type, int rows, const char *band, const float *x, int32_t n,
                      vf (*out)[BAND_VECTORS])
{
    vf sum[GROUP_ROWS][BAND_VECTORS] = {0};
#pragma GCC unroll 2
    for (const float *end = x + n; x < end; x++, band += FACTOR_BAND * dtype_size(type)) {
        __builtin_prefetch((const void *)((uintptr_t)band + AHEAD), 0, 2);
        vf w[BAND_VECTORS];
        UNROLL
        for (int v = 0; v < BAND_VECTORS; v++)
            w[v] = load_factor(type, band, v);
        UNROLL
        for (int r = 0; r < rows; r++) {
            UNROLL
            for (int v = 0; v < BAND_VECTORS; v++)
                sum[r][v] = vaccumulate(vsplat(x[r * STRIDE]), w[v], sum[r][v]);
        }
    }
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int v = 0; v < BAND_VECTORS; v++)
            out[r][v] = sum[r][v];
    }
}

typedef void chains_fn(const char *band, const float *x, int32_t n, vf (*out)[BAND_VECTORS]);

#define DEFINE_CHAINS(type, rows)                                                                  \
    static void type##_##rows(const char *band, const float *x, int32_t n, vf(*out)[BAND_VECTORS]) \
    {                                                                                              \
        chains_of(DTYPE_##type, MIN(rows, GROUP_ROWS), band, x, n, out);                           \
    }
#define LIST_CHAINS(type, rows) type##_##rows,
#define EACH_HEIGHT(X, T) X(T, 1) X(T, 2) X(T, 3) X(T, 4) X(T, 5) X(T, 6)

EACH_HEIGHT(DEFINE_CHAINS, BF16)
EACH_HEIGHT(DEFINE_CHAINS, F32)

static chains_fn *chains_for(const slab *s, const row_group *g)
{
    static chains_fn *const narrow[] = { EACH_HEIGHT(LIST_CHAINS, BF16) };
    static chains_fn *const wide[] = { EACH_HEIGHT(LIST_CHAINS, F32) };
    return (s->type == DTYPE_BF16 ? narrow : wide)[g->n - 1];
}

static const low_rank *factors_of(const slab *s, const row_group *g, adapt_piece piece)
{
    const adaptation *w = s->args->with;
    return &w->factors[g->adapter * w->n_projections + piece.projection];
}

static const char *factor_at(const slab *s, const void *factor, int32_t inputs, int32_t output,
                             int32_t input)
{
    return (const char *)factor + factor_index(inputs, output, input) * dtype_size(s->type);
}

/* A group's rows times a few chunks of one band of A. */
static void shrink_task(void *context, size_t index, int thread)
{
    (void)thread;
    const slab *s = context;
    const adapt_args *a = s->args;
    const row_group *g = &s->groups[index % s->n_groups];
    int32_t runs = CEIL_DIV(s->chains.chunks, TASK_CHUNKS), task = (int32_t)(index / s->n_groups);
    adapt_piece piece = adapt_piece_at(a->with, ALONG_RANK, FACTOR_BAND, task / runs);
    const low_rank *f = factors_of(s, g, piece);
    if (piece.start >= f->rank)
        return;
    _Alignas(64) float x[GROUP_ROWS][STRIDE];
    vf sums[GROUP_ROWS][BAND_VECTORS];
    int32_t first = task % runs * TASK_CHUNKS, inputs = a->with->inputs;
    for (int32_t chunk = first; chunk < MIN(first + TASK_CHUNKS, s->chains.chunks); chunk++) {
        int32_t k = chunk * PRODUCT_CHUNK, n = MIN(inputs - k, PRODUCT_CHUNK);
        for (int32_t r = 0; r < g->n; r++) {
            const float *in = (const float *)a->in + operand_index(a->n_rows, g->rows[r], k);
            for (int32_t i = 0; i < n; i += LANES) /* an operand has room up to its chunk's end */
                vstore(x[r] + i,
                       s->type == DTYPE_BF16 ? vround_bf16(vload(in + i)) : vload(in + i));
        }
        chains_for(s, g)(factor_at(s, f->a, inputs, piece.start, k), x[0], n, sums);
        for (int32_t r = 0; r < g->n; r++)
            memcpy((float *)a->work +
                       chain_index(s->chains, g->rows[r], chunk, piece.column + piece.start),
                   sums[r], sizeof sums[r]);
    }
}

static void add_chunks(const slab *s, int32_t row, int32_t column, int32_t rank, float *out)
{
    for (int32_t j = 0; j < rank; j += LANES) {
        const float *chain = (float *)s->args->work + chain_index(s->chains, row, 0, column + j);
        vf sum = vload(chain);
        for (size_t chunk = 1; chunk < (size_t)s->chains.chunks; chunk++)
            sum += vload(chain + chunk * (size_t)s->chains.columns);
        vstore(out + j, sum);
    }
}

/* A group's rows of A x times some bands of B. */
static void expand_task(void *context, size_t index, int thread)
{
    (void)thread;
    const slab *s = context;
    const adapt_args *a = s->args;
    const row_group *g = &s->groups[index % s->n_groups];
    adapt_piece piece =
        adapt_piece_at(a->with, ALONG_OUTPUTS, TASK_OUTPUTS, (int32_t)(index / s->n_groups));
    const low_rank f = *factors_of(s, g, piece);
    if (!f.rank)
        return;
    _Alignas(64) float shrunk[GROUP_ROWS][STRIDE];
    float *y[GROUP_ROWS];
    vf sums[GROUP_ROWS][BAND_VECTORS], scale = vsplat(f.scale);
    int32_t rows = g->n, end = MIN(piece.start + TASK_OUTPUTS, piece.outputs);
    for (int32_t r = 0; r < rows; r++) {
        add_chunks(s, g->rows[r], piece.column, f.rank, shrunk[r]);
        y[r] = a->y + (size_t)g->rows[r] * (size_t)a->with->outputs + piece.first;
    }
    chains_fn *chains = chains_for(s, g);
    for (int32_t i = piece.start; i < end; i += FACTOR_BAND) {
        chains(factor_at(s, f.b, f.rank, i, 0), shrunk[0], f.rank, sums);
        for (int32_t r = 0; r < rows; r++) {
            UNROLL
            for (int32_t v = 0; v < BAND_VECTORS; v++) {
                int32_t at = MIN(i + v * LANES, end);
                vstore_some(y[r] + at, end - at,
                            vfma(scale, sums[r][v], vload_some(y[r] + at, end - at, 0)));
            }
        }
    }
}

/* A row joins its adapter's last group, if that has room. */
static void group_rows(slab *s, int32_t first, int32_t end)
{
    s->n_groups = 0;
    for (int32_t row = first; row < end; row++) {
        int32_t adapter = s->args->adapters[row];
        if (adapter == NO_ADAPTER)
            continue;
        size_t after = s->n_groups;
        while (after && s->groups[after - 1].adapter != adapter)
            after--;
        if (!after || s->groups[after - 1].n == GROUP_ROWS) {
            s->groups[s->n_groups++] = (row_group){.adapter = adapter};
            after = s->n_groups;
        }
        row_group *g = &s->groups[after - 1];
        g->rows[g->n++] = row;
    }
}

void cpu_adapt(kernel_table *t, const adapt_args *a)
{
    slab s;
    s.args = a;
    s.type = t->profile->block ? DTYPE_BF16 : DTYPE_F32;
    s.chains = chain_layout_of(a->with);
    size_t shrinks = (size_t)adapt_pieces(a->with, ALONG_RANK, FACTOR_BAND) *
                     (size_t)CEIL_DIV(s.chains.chunks, TASK_CHUNKS);
    size_t expands = (size_t)adapt_pieces(a->with, ALONG_OUTPUTS, TASK_OUTPUTS);
    for (int32_t first = 0; first < a->n_rows; first += SLAB_ROWS) {
        group_rows(&s, first, MIN(first + SLAB_ROWS, a->n_rows));
        pool_run(t->device->threads, s.n_groups * shrinks, shrink_task, &s);
        pool_run(t->device->threads, s.n_groups * expands, expand_task, &s);
    }
}
