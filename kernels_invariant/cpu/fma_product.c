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
#define DEFINE_TILE(kind, type, rows, words)                                                       \
    static void kind##_##type##_##rows(const product *p, pass *at)                                 \
    {                                                                                              \
        tile((form){kind, DTYPE_##type, rows, words, 1}, p, at);                                   \
    }
#define DEFINE_TILES(type, rows)                                                                   \
    DEFINE_TILE(OVER_CACHE, type, rows, words_for(rows))                                           \
    DEFINE_TILE(OVER_MATRIX, type, rows, words_for(rows))                                          \
    DEFINE_TILE(ONE_OF_MANY, type, rows, TILE_WORDS)
#define LIST_TILES(type, rows)                                                                     \
    {OVER_CACHE_##type##_##rows, OVER_MATRIX_##type##_##rows, ONE_OF_MANY_##type##_##rows},

EACH_HEIGHT(DEFINE_TILES, BF16)
EACH_HEIGHT(DEFINE_TILES, F16)
EACH_HEIGHT(DEFINE_TILES, F32)

static tile_fn *const tiles[][TILE_ROWS][ONE_OF_MANY + 1] = {
    [DTYPE_BF16] = {EACH_HEIGHT(LIST_TILES, BF16)},
    [DTYPE_F16] = {EACH_HEIGHT(LIST_TILES, F16)},
    [DTYPE_F32] = {EACH_HEIGHT(LIST_TILES, F32)},
};

/* As equal as they can be, since a short tile runs slowly. */
static int32_t next_height(const product *p, const pass *at, int32_t tiles_left)
{
    return CEIL_DIV(p->rows - at->row, tiles_left);
}

/* The planes take turns at being prefetched, a pass each. */
static void many_passes(const product *p, int32_t n_tiles)
{
    uint32_t passes = (uint32_t)n_tiles * (PANEL_WORDS / TILE_WORDS), done = 0;
    uint32_t step = CEIL_DIV(PANEL * (uint32_t)dtype_size(p->type), passes / PLANES);
    uint32_t a_step = p->next_a ? (uint32_t)p->rows * PLANES * sizeof(float) : 0;
    pass at = {.next.step = step,
               .next_a = {(uintptr_t)(a_step ? p->next_a : p->a), CEIL_DIV(a_step, passes)}};
    for (; n_tiles; n_tiles--) {
        int32_t rows = next_height(p, &at, n_tiles);
        for (at.word = 0; at.word < PANEL_WORDS; at.word += TILE_WORDS, done++) {
            at.next.at = (uintptr_t)p->next + done % PLANES * p->plane +
                         (size_t)(done / PLANES) * step * (size_t)(p->k / PLANES);
            tiles[p->type][rows - 1][ONE_OF_MANY](p, &at);
        }
        at.row += rows;
    }
}

void fma_product(const product *p)
{
    int32_t n_tiles = CEIL_DIV(p->rows, TILE_ROWS);
    if (takes_many_passes(p)) {
        many_passes(p, n_tiles);
        return;
    }
    int32_t words = PANEL_WORDS - (p->type == DTYPE_BF16 ? 0 : p->unwanted / (2 * LANES));
    for (pass at = first_pass(p, n_tiles); n_tiles; n_tiles--) {
        int32_t rows = next_height(p, &at, n_tiles);
        for (at.word = 0; at.word < words; at.word += words_for(rows))
            tiles[p->type][rows - 1][p->plane ? OVER_MATRIX : OVER_CACHE](p, &at);
        at.row += rows;
    }
}
