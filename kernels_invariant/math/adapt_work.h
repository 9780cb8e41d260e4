/* How the tuned tables cut `adapt` into pieces. It has two stages.
 * The first leaves each chunk's chain of A x in the work memory. The second adds those up, and
 * multiplies by B. Shared by C and CUDA. */
#pragma once

#include "base/mem.h"
#include "kernels_invariant/math/layer.h"
#include "kernels_invariant/table.h"

/* The first stage cuts the projections along their ranks, and the second along their outputs. */
typedef enum { ALONG_RANK, ALONG_OUTPUTS } adapt_side;

MATH_FN int32_t pieces_of_projection(const adaptation *w, int p, adapt_side side, int32_t size)
{
    return CEIL_DIV(side == ALONG_RANK ? w->projections[p].rank : w->projections[p].outputs, size);
}

MATH_FN int32_t adapt_pieces(const adaptation *w, adapt_side side, int32_t size)
{
    int32_t count = 0;
    for (int p = 0; p < MAX_STACKED; p++)
        count += p < w->n_projections ? pieces_of_projection(w, p, side, size) : 0;
    return count;
}

typedef struct {
    int32_t projection, first, outputs; /* as the adaptation has them */
    int32_t column;                     /* of the projection's first chain, among a chunk's */
    int32_t start;                      /* of the piece, along its side */
} adapt_piece;

MATH_FN adapt_piece adapt_piece_at(const adaptation *w, adapt_side side, int32_t size,
                                   int32_t index)
{
    adapt_piece found = {0, 0, 0, 0, 0};
    for (int p = 0, column = 0; p < MAX_STACKED; p++) {
        adapt_piece here = {p, w->projections[p].first, w->projections[p].outputs, column,
                            index * size};
        if (index >= 0)
            found = here;
        index -= pieces_of_projection(w, p, side, size);
        column += ROUND_UP(w->projections[p].rank, FACTOR_BAND);
    }
    return found;
}

/* The chains are [row][chunk][column]. */
typedef struct {
    int32_t chunks, columns;
} chain_layout;

MATH_FN chain_layout chain_layout_of(const adaptation *w)
{
    chain_layout l = {CEIL_DIV(w->inputs, PRODUCT_CHUNK),
                      adapt_pieces(w, ALONG_RANK, FACTOR_BAND) * FACTOR_BAND};
    return l;
}

MATH_FN size_t chain_index(chain_layout l, int32_t row, int32_t chunk, int32_t column)
{
    return ((size_t)row * (size_t)l.chunks + (size_t)chunk) * (size_t)l.columns + (size_t)column;
}

MATH_FN size_t chains_bytes(const kernel_table *t, const adaptation *w)
{
    return chain_index(chain_layout_of(w), t->limits.max_rows, 0, 0) * sizeof(float);
}
