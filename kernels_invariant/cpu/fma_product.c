/* Products as chains of fused multiply-adds, in register tiles. */
#include "base/mem.h"
#include "kernels_invariant/cpu/panel.h"

/* One pass over the panel. Between them, the passes prefetch the next one at an even pace, which
 * lets memory and arithmetic overlap at any number of rows. */
typedef struct {
    int32_t row, word;
    uintptr_t ahead, ahead_step;
} pass;

/* The first three arguments are constants, so that the accumulators stay in registers. */
INLINE void tile(dtype type, int rows, int words, const product *p, const pass *at)
{
    vf sum[TILE_ROWS][2 * PANEL_WORDS];
    const size_t a_stride = p->a_stride, row_bytes = PANEL * dtype_size(type);
    const float *a = p->a + at->row * a_stride;
    float *c = p->c + at->row * p->c_stride + at->word * LANES;
#define C_AT(r, v) (c + (r) * p->c_stride + (v) / 2 * LANES + (v) % 2 * HALF_PANEL)
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int v = 0; v < 2 * words; v++)
            sum[r][v] = p->mode == PRODUCT_CHAIN ? vload(C_AT(r, v)) : vsplat(0.0f);
    }

    const char *b = (const char *)p->panel + at->word * (type == DTYPE_F16 ? 2 : 4) * LANES;
    uintptr_t ahead = at->ahead, step = at->ahead_step;
#pragma GCC unroll 2
    for (const float *end = a + p->k; a < end; a++, b += row_bytes, ahead += step) {
        __builtin_prefetch((const void *)ahead, 0, 2);
        if (type == DTYPE_F32)
            __builtin_prefetch((const void *)(ahead + 64), 0, 2);
        vf w[2 * PANEL_WORDS];
        UNROLL
        for (int v = 0; v < words; v++)
            load_columns(type, b, v, &w[2 * v], &w[2 * v + 1]);
        UNROLL
        for (int r = 0; r < rows; r++) {
            vf x = vsplat(a[r * a_stride]);
            UNROLL
            for (int v = 0; v < 2 * words; v++)
                sum[r][v] = vfma(x, w[v], sum[r][v]);
        }
    }

    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int v = 0; v < 2 * words; v++)
            vstore(C_AT(r, v), p->mode == PRODUCT_ADD ? vload(C_AT(r, v)) + sum[r][v] : sum[r][v]);
    }
#undef C_AT
}

static int words_for(int rows)
{
    return rows <= WIDE_ROWS ? PANEL_WORDS : TILE_WORDS;
}

typedef void tile_fn(const product *p, const pass *at);

#if LANES == 16
#define EACH_HEIGHT(X, T)                                                                          \
    X(T, 1)                                                                                        \
    X(T, 2) X(T, 3) X(T, 4) X(T, 5) X(T, 6) X(T, 7) X(T, 8) X(T, 9) X(T, 10) X(T, 11) X(T, 12)
#elif LANES == 8
#define EACH_HEIGHT(X, T) X(T, 1) X(T, 2) X(T, 3) X(T, 4) X(T, 5) X(T, 6)
#else
#define EACH_HEIGHT(X, T) X(T, 1) X(T, 2) X(T, 3) X(T, 4) X(T, 5)
#endif
#define DEFINE_TILE(type, rows)                                                                    \
    static void tile_##type##_##rows(const product *p, const pass *at)                             \
    {                                                                                              \
        tile(type, rows, (rows) <= WIDE_ROWS ? PANEL_WORDS : TILE_WORDS, p, at);                   \
    }
#define LIST_TILE(type, rows) tile_##type##_##rows,

EACH_HEIGHT(DEFINE_TILE, DTYPE_BF16)
EACH_HEIGHT(DEFINE_TILE, DTYPE_F16)
EACH_HEIGHT(DEFINE_TILE, DTYPE_F32)

static tile_fn *const tiles[][TILE_ROWS] = {
    [DTYPE_BF16] = {EACH_HEIGHT(LIST_TILE, DTYPE_BF16)},
    [DTYPE_F16] = {EACH_HEIGHT(LIST_TILE, DTYPE_F16)},
    [DTYPE_F32] = {EACH_HEIGHT(LIST_TILE, DTYPE_F32)},
};

void fma_product(const product *p)
{
    int32_t n_tiles = CEIL_DIV(p->rows, TILE_ROWS);
    int32_t passes = n_tiles * (PANEL_WORDS / words_for(p->rows / n_tiles));
    int32_t row_bytes = PANEL * (int32_t)dtype_size(p->type);
    pass at = {.ahead = (uintptr_t)p->next, .ahead_step = (uintptr_t)CEIL_DIV(row_bytes, passes)};
    for (; n_tiles; n_tiles--) {
        int32_t rows = CEIL_DIV(p->rows - at.row, n_tiles); /* a short tile would run slowly */
        for (at.word = 0; at.word < PANEL_WORDS; at.word += words_for(rows)) {
            tiles[p->type][rows - 1](p, &at);
            at.ahead += at.ahead_step * (uintptr_t)p->k;
        }
        at.row += rows;
    }
}
