/* Products of few rows. One chain for each output would leave the FMA units waiting on their own
 * results, so here an output has several, which take turns along k. */
#include "kernels_fast/cpu/entries.h"

enum { MOST_WAYS = 4, ACCUMULATORS = 2 * TILE_WORDS * TILE_ROWS };

/* Constants, so that the accumulators stay in registers. */
typedef struct {
    dtype type;
    int rows, words, ways;
} form;

typedef struct {
    vf at[FEW_ROWS][2 * PANEL_WORDS];
} chains;

INLINE void add_row(form f, const product *p, int first_word, size_t k, chains *sums)
{
    size_t row_bytes = PANEL * dtype_size(f.type), step = row_bytes * f.words / PANEL_WORDS;
    uintptr_t ahead = (uintptr_t)p->next + (size_t)(first_word / f.words * p->k + k) * step;
    for (size_t line = 0; line < step; line += 64)
        __builtin_prefetch((const void *)(ahead + line), 0, 2);
    UNROLL
    for (int v = 0; v < f.words; v++) {
        vf low, high;
        load_columns(f.type, (const char *)p->panel + k * row_bytes, first_word + v, &low, &high);
        UNROLL
        for (int r = 0; r < f.rows; r++) {
            vf x = vsplat(p->a[r * p->a_stride + k]);
            sums->at[r][2 * v] = vfma(x, low, sums->at[r][2 * v]);
            sums->at[r][2 * v + 1] = vfma(x, high, sums->at[r][2 * v + 1]);
        }
    }
}

INLINE void pass(form f, const product *p, int first_word)
{
    chains sums[MOST_WAYS] = {0};
    size_t k = 0;
    for (; k + f.ways <= (size_t)p->k; k += f.ways) {
        UNROLL
        for (int way = 0; way < f.ways; way++)
            add_row(f, p, first_word, k + way, &sums[way]);
    }
    for (; k < (size_t)p->k; k++)
        add_row(f, p, first_word, k, &sums[0]);

    UNROLL
    for (int i = 0; i < f.rows * 2 * f.words; i++) {
        int r = i / (2 * f.words), v = i % (2 * f.words);
        float *c = p->c + r * p->c_stride + (first_word + v / 2) * LANES + v % 2 * HALF_PANEL;
        vf total = sums[0].at[r][v];
        UNROLL
        for (int way = 1; way < f.ways; way++)
            total += sums[way].at[r][v];
        vstore(c, p->mode == PRODUCT_SET ? total : vload(c) + total);
    }
}

INLINE void passes(dtype type, int rows, const product *p)
{
    int words = rows == 1 ? PANEL_WORDS : TILE_WORDS;
    form f = {type, rows, words, MIN(ACCUMULATORS / (2 * rows * words), MOST_WAYS)};
    for (int word = 0; word < PANEL_WORDS; word += words)
        pass(f, p, word);
}

INLINE void few_rows(dtype type, const product *p)
{
    if (p->rows == 1)
        passes(type, 1, p);
    else if (p->rows == 2)
        passes(type, 2, p);
    else
        passes(type, FEW_ROWS, p);
}

void split_product(const product *p)
{
    if (p->rows > FEW_ROWS)
        fma_product(p);
    else if (p->type == DTYPE_BF16)
        few_rows(DTYPE_BF16, p);
    else if (p->type == DTYPE_F16)
        few_rows(DTYPE_F16, p);
    else
        few_rows(DTYPE_F32, p);
}
