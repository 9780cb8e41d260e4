/* Large batches on AVX2, in 16-bit integers: pmaddwd makes twice the products of an FMA.
 *
 * Each chunk of k, of a row of activations or of a column of weights, is scaled to a Euclidean
 * length below 2^15. By Cauchy-Schwarz no chunk's sum then leaves 32 bits, and a typical value
 * keeps 11 bits, where bf16 has 8. Weights are narrowed on the way from memory, by a power of two,
 * so that only the smallest in a column are rounded at all. */
#include "kernels_fast/cpu/entries.h"

enum {
    HEIGHT = 5,               /* rows in a register tile, which is two vectors wide */
    BLOCK_ROWS = 36 * HEIGHT, /* rows in one task */
    TASK_ROWS = 16,           /* rows that one task narrows */
    CHUNK_PAIRS = PRODUCT_CHUNK / 2,
    SLAB_CHUNKS = 1 << 13, /* a larger operand goes through in slabs of rows */
};

/* Leaves room for what rounding adds to a length. */
#define LENGTH 32000.0f
/* Added to a sum of squares, so that zeros get a finite scale. */
#define LEAST_SQUARES 1e-30f

/* Two values of k share each 32-bit word. `unit` is what a 1 stands for, and is not finite if any
 * of the values was not. */
typedef struct {
    int32_t pairs[CHUNK_PAIRS];
    float unit;
} narrow_row;

/* Vector 2 w of a pair is a panel's word w, in its first half; vector 2 w + 1 is 16 columns on. */
typedef struct {
    vi pairs[CHUNK_PAIRS][2 * PANEL_WORDS];
    vf units[2 * PANEL_WORDS];
} narrow_panel;

typedef struct {
    const matmul_args *args;
    narrow_row *rows; /* [chunk][n_rows] */
    int32_t first_row, n_rows, block_rows;
} slab;

/* A tile may read past the last row, into sums that are never stored. */
arena narrow_matmul_needs(void)
{
    return (arena){.shared_bytes = (SLAB_CHUNKS + HEIGHT) * sizeof(narrow_row)};
}

static void narrow_chunk(const float *x, int32_t n, narrow_row *out)
{
    vf squares[2] = {0};
    for (int32_t k = 0; k < n; k += 2 * LANES) {
        vf low = vload_some(x + k, n - k, 0), high = vload_some(x + k + LANES, n - k - LANES, 0);
        squares[0] = vfma(low, low, squares[0]);
        squares[1] = vfma(high, high, squares[1]);
    }
    out->unit = sqrtf(vtree(squares[0] + squares[1]) + LEAST_SQUARES) / LENGTH;
    float scale = 1.0f / out->unit;
    for (int32_t k = 0; k < n; k += 2 * LANES) {
        __m256i low = _mm256_cvtps_epi32(vload_some(x + k, n - k, 0) * scale);
        __m256i high = _mm256_cvtps_epi32(vload_some(x + k + LANES, n - k - LANES, 0) * scale);
        vstore(out->pairs + k / 2,
               (vf)_mm256_permute4x64_epi64(_mm256_packs_epi32(low, high), 0xd8));
    }
}

static void narrow_task(void *context, size_t index, int thread)
{
    (void)thread;
    const slab *s = context;
    const matmul_args *a = s->args;
    int32_t first = (int32_t)index * TASK_ROWS, inputs = a->weights->inputs;
    for (int32_t k = 0; k < inputs; k += PRODUCT_CHUNK)
        for (int32_t row = first; row < MIN(first + TASK_ROWS, s->n_rows); row++)
            narrow_chunk((const float *)a->in + operand_index(a->n_rows, s->first_row + row, k),
                         MIN(inputs - k, PRODUCT_CHUNK),
                         &s->rows[k / PRODUCT_CHUNK * s->n_rows + row]);
}

/* Vector v of rows k and k + 1 of a panel that has n. */
INLINE void load_pair(const char *panel, int32_t k, int32_t n, int v, vf pair[2])
{
    UNROLL
    for (int i = 0; i < 2; i++) {
        vf halves[2] = {0};
        if (k + i < n)
            load_columns(DTYPE_BF16, panel + (size_t)(k + i) * PANEL * sizeof(uint16_t), v / 2,
                         &halves[0], &halves[1]);
        pair[i] = halves[v % 2];
    }
}

/* The power of two that brings each column's length to between 2^14 and 2^15. */
static void choose_units(const char *panel, int32_t n, vf *units)
{
    vf squares[2 * PANEL_WORDS][2] = {0}, pair[2];
    for (int32_t k = 0; k < n; k += 2) {
        UNROLL
        for (int v = 0; v < 2 * PANEL_WORDS; v++) {
            load_pair(panel, k, n, v, pair);
            squares[v][0] = vfma(pair[0], pair[0], squares[v][0]);
            squares[v][1] = vfma(pair[1], pair[1], squares[v][1]);
        }
    }
    UNROLL
    for (int v = 0; v < 2 * PANEL_WORDS; v++) {
        vf length = _mm256_sqrt_ps(squares[v][0] + squares[v][1] + LEAST_SQUARES);
        units[v] = (vf)((vu)(length * (2.0f / LENGTH)) & 0x7f800000);
    }
}

static void narrow_weights(const char *panel, int32_t n, narrow_panel *out)
{
    vf scales[2 * PANEL_WORDS], pair[2];
    choose_units(panel, n, out->units);
    UNROLL
    for (int v = 0; v < 2 * PANEL_WORDS; v++)
        scales[v] = 1.0f / out->units[v];
    for (int32_t k = 0; k < n; k += 2) {
        UNROLL
        for (int v = 0; v < 2 * PANEL_WORDS; v++) {
            load_pair(panel, k, n, v, pair);
            vu even = (vu)vfma(pair[0], scales[v], vsplat(ROUNDER_F32));
            vu odd = (vu)vfma(pair[1], scales[v], vsplat(ROUNDER_F32)) << 16;
            out->pairs[k / 2][v] = (vi)_mm256_blend_epi16((__m256i)even, (__m256i)odd, 0xaa);
        }
    }
}

/* One statement, or the compiler puts every multiplication first and runs out of registers. */
INLINE vi add_pair_products(vi total, vi a, vi b)
{
    vi products;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
            : "+x"(total), "=&x"(products)
            : "x"(a), "x"(b));
    return total;
}

/* Adds HEIGHT rows times one word of the panel to `sums`, and prefetches `step` bytes a pair. */
__attribute__((noinline)) static void multiply_tile(const narrow_row *rows, const narrow_panel *w,
                                                    size_t n_pairs, size_t word,
                                                    float (*sums)[PANEL], uintptr_t ahead,
                                                    size_t step)
{
    vi totals[HEIGHT][2] = {0};
    const vi *weights = &w->pairs[0][2 * word];
#pragma GCC unroll 4
    for (size_t k = 0; k < n_pairs; k++, ahead += step, weights += 2 * PANEL_WORDS) {
        __builtin_prefetch((const void *)ahead, 0, 2);
        UNROLL
        for (int r = 0; r < HEIGHT; r++) {
            vi x = (vi)_mm256_set1_epi32(rows[r].pairs[k]);
            totals[r][0] = add_pair_products(totals[r][0], x, weights[0]);
            totals[r][1] = add_pair_products(totals[r][1], x, weights[1]);
        }
    }
    UNROLL
    for (int i = 0; i < 2 * HEIGHT; i++) {
        float *sum = sums[i / 2] + word * LANES + i % 2 * HALF_PANEL;
        vf total = _mm256_cvtepi32_ps((__m256i)totals[i / 2][i % 2]);
        vstore(sum, vfma(total, w->units[2 * word + i % 2] * rows[i / 2].unit, vload(sum)));
    }
}

/* One block of rows times one panel. Between them, a chunk's tiles prefetch the next chunk. */
static void block_task(void *context, size_t index, int thread)
{
    (void)thread;
    const slab *s = context;
    const matrix *m = s->args->weights;
    int32_t panel = (int32_t)index % panels_of(m);
    int32_t first = (int32_t)index / panels_of(m) * s->block_rows;
    int32_t n_rows = MIN(s->block_rows, s->n_rows - first), tiles = CEIL_DIV(n_rows, HEIGHT);
    size_t row_bytes = PANEL * sizeof(uint16_t);
    size_t step = CEIL_DIV(2 * row_bytes, (size_t)tiles * PANEL_WORDS);
    const char *weights = (const char *)m->packed + (size_t)panel * panel_bytes(m);
    _Alignas(64) float sums[BLOCK_ROWS][PANEL];
    narrow_panel w;
    memset(sums, 0, (size_t)tiles * HEIGHT * sizeof sums[0]);
    for (int32_t k = 0; k < m->inputs; k += PRODUCT_CHUNK) {
        size_t n = (size_t)MIN(m->inputs - k, PRODUCT_CHUNK), n_pairs = CEIL_DIV(n, 2);
        const narrow_row *rows = s->rows + k / PRODUCT_CHUNK * s->n_rows + first;
        narrow_weights(weights, (int32_t)n, &w);
        weights += n * row_bytes;
        size_t pace = MIN(step * CHUNK_PAIRS / n_pairs, 64);
        for (size_t i = 0; i < (size_t)tiles * PANEL_WORDS; i++)
            multiply_tile(rows + i / PANEL_WORDS * HEIGHT, &w, n_pairs, i % PANEL_WORDS,
                          sums + i / PANEL_WORDS * HEIGHT, (uintptr_t)weights + i * n_pairs * pace,
                          pace);
    }
    finish_rows(approximate_gate, s->args, outputs_of(s->args, s->first_row + first, panel), n_rows,
                sums);
}

static int32_t slab_rows(const matrix *m)
{
    return SLAB_CHUNKS / CEIL_DIV(m->inputs, PRODUCT_CHUNK);
}

bool narrow_matmul_suits(const matmul_args *a)
{
    enum { LEAST_ROWS = 40 }; /* fewer do not repay narrowing the weights */
    return a->weights->type == DTYPE_BF16 && MIN(a->n_rows, slab_rows(a->weights)) >= LEAST_ROWS;
}

void narrow_matmul(fast_table *t, const matmul_args *a)
{
    pool *threads = t->table.base.device->threads;
    int32_t each = CEIL_DIV(a->n_rows, CEIL_DIV(a->n_rows, slab_rows(a->weights)));
    for (int32_t first = 0; first < a->n_rows; first += each) {
        slab s = {a, (narrow_row *)t->narrow.base, first, .n_rows = MIN(each, a->n_rows - first)};
        s.block_rows = ROUND_UP(CEIL_DIV(s.n_rows, CEIL_DIV(s.n_rows, BLOCK_ROWS)), HEIGHT);
        size_t blocks = (size_t)CEIL_DIV(s.n_rows, s.block_rows);
        pool_run(threads, (size_t)CEIL_DIV(s.n_rows, TASK_ROWS), narrow_task, &s);
        pool_run(threads, blocks * (size_t)panels_of(a->weights), block_task, &s);
    }
}
