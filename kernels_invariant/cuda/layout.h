/* Where each value lies in the GPU's packed matrices, operands and KV pages. Shared by C and CUDA.
 * Indices count elements.
 *
 * Tensor profiles keep all three in tiles of 64 x 64 bf16 values. A tile's row is 128 bytes, whose
 * 16-byte pieces are permuted by the row's number. That spares ldmatrix its bank conflicts and is
 * wgmma's "128-byte swizzle", so tiles go to shared memory by plain linear copies. The tiles of 64
 * rows follow one another along k. Columns past the last are zero.
 *
 * portable-1 keeps operands row-major, and weights in panels of 64 outputs, k-major. */
#pragma once

#include "base/mem.h"
#include "kernels_invariant/math/bits.h"
#include "kernels_invariant/table.h"

enum {
    TILE = 64,
    TILE_VALUES = TILE * TILE,
    LINE_BYTES = TILE * 2,
    TILE_BYTES = TILE * LINE_BYTES,
    PANEL = 64,
};

MATH_FN uint32_t index_in_tile(uint32_t row, uint32_t column)
{
    return row * TILE + (column ^ row % 8 * 8);
}

MATH_FN size_t tiled_index(uint32_t columns, uint32_t row, uint32_t column)
{
    size_t tile = (size_t)(row / TILE) * CEIL_DIV(columns, TILE) + column / TILE;
    return tile * TILE_VALUES + index_in_tile(row % TILE, column % TILE);
}

/* Padded to whole tiles or panels. */
MATH_FN int32_t packed_rows(const matrix *m)
{
    return ROUND_UP(m->outputs, TILE) * (m->gated ? 2 : 1);
}

/* A gated matrix's parts are interleaved, so that one thread holds both halves of each output: by
 * eights in tiles, which is how a fragment's rows fall, and by ones in panels. */
MATH_FN size_t weight_index(const matrix *m, bool tiled, uint32_t part, uint32_t row, uint32_t k)
{
    uint32_t run = tiled ? 8 : 1;
    if (m->gated)
        row = (row / run * 2 + part) * run + row % run;
    if (tiled)
        return tiled_index(m->inputs, row, k);
    return ((size_t)(row / PANEL) * m->inputs + k) * PANEL + row % PANEL;
}

/* A page has, for each KV head, its keys and then its values. Under portable-1 the keys are
 * transposed, since there a thread walks one key, and one dimension of the values. */
MATH_FN uint32_t kv_index(bool tiled, uint32_t head_dim, uint32_t kv_head, bool is_value,
                          uint32_t slot, uint32_t d)
{
    uint32_t start = (kv_head * 2 + is_value) * PAGE_TOKENS * head_dim;
    if (tiled)
        return start + (uint32_t)tiled_index(head_dim, slot, d);
    return start + (is_value ? slot * head_dim + d : d * PAGE_TOKENS + slot);
}
