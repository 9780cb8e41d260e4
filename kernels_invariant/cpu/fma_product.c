/* Products as chains of fused multiply-adds: a tile for each type and height. */
#include "kernels_invariant/cpu/tile.h"

typedef void tile_fn(const product *p, pass *at);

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
    static void tile_##type##_##rows(const product *p, pass *at)                                   \
    {                                                                                              \
        tile((form){type, rows, words_for(rows), 1}, p, at);                                       \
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
    pass at = first_pass(p, n_tiles);
    for (; n_tiles; n_tiles--) {
        int32_t rows = CEIL_DIV(p->rows - at.row, n_tiles); /* a short tile would run slowly */
        for (at.word = 0; at.word < PANEL_WORDS; at.word += words_for(rows))
            tiles[p->type][rows - 1](p, &at);
        at.row += rows;
    }
}
