/* Products of few rows. One chain for each output would leave the FMA units waiting on their own
 * results, so here an output has two, which take turns along k. */
#include "kernels_fast/cpu/entries.h"
#include "kernels_invariant/cpu/tile.h"

enum { BUSY_CHAINS = 8 }; /* two units, with a latency of four */

/* `type` and `rows` are constants. */
INLINE void passes(dtype type, int rows, const product *p)
{
    int words = words_for(rows);
    int ways = rows == 1 || 2 * rows * words < BUSY_CHAINS ? MOST_WAYS : 1;
    for (pass at = first_pass(p, 1); at.word < PANEL_WORDS; at.word += words)
        if (p->plane)
            tile((form){OVER_MATRIX, type, rows, words, ways}, p, &at);
        else
            tile((form){OVER_CACHE, type, rows, words, ways}, p, &at);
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
