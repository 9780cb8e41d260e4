/* Gathering: each share of a model has a piece of an array, and afterwards has the whole. Bits are
 * only copied. Shared by C and CUDA. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define GATHER_FN static __host__ __device__ __forceinline__
#else
#define GATHER_FN static inline
#endif

enum { MAX_SHARES = 8, LAYOUT_TILE = 64 };

/* Where the values of a [rows][columns] array lie. All zeros is row-major, with 4 bytes a value. */
typedef struct {
    int32_t chunk; /* if not 0: [chunk of columns][row][chunk] */
    /* Values of 2 bytes in tiles of 64 x 64, as kernels_invariant/cuda/layout.h has them. Columns
     * past the last are zero. */
    bool tiled;
} array_layout;

GATHER_FN size_t layout_value_bytes(array_layout l)
{
    return l.tiled ? 2 : 4;
}

/* Counts values. */
GATHER_FN size_t layout_index(array_layout l, size_t rows, uint32_t columns, size_t row,
                              uint32_t col)
{
    const uint32_t side = LAYOUT_TILE, chunk = (uint32_t)l.chunk;
    if (l.tiled) {
        size_t tile = row / side * ((columns + side - 1) / side) + col / side;
        return (tile * side + row % side) * side + ((col % side) ^ (row % 8 * 8));
    }
    return chunk ? (col / chunk * rows + row) * chunk + col % chunk : row * columns + col;
}

/* One share's side of a gather. The pointers are memory of its device. They do not overlap, except
 * that a row-major piece of one row may lie where it belongs in the whole. */
typedef struct {
    const void *piece;   /* [rows][columns] */
    int32_t columns;     /* may be 0 */
    void *whole;         /* NULL where this share does not need it */
    const int32_t *keys; /* only with `parts`; every share has the same values */
    int32_t first_key;   /* likewise; it does not fall from one share to the next */
} gather_share;

/* Each row of the whole is the pieces' rows side by side, in order of shares.
 *
 * With `parts`, the pieces overlie each other instead, as when each share has computed the results
 * of its own experts. All are row-major and as wide as the whole, and a row is that many equal
 * parts. Part j of row r has the key keys[r x row_stride + j x part_stride], and comes from the
 * last share whose first_key is no greater, or else from the first. */
typedef struct {
    int32_t rows;
    array_layout layout; /* of pieces and wholes */
    int32_t parts, row_stride, part_stride;
    gather_share at[MAX_SHARES];
} gather_args;

GATHER_FN int gather_owner(const gather_args *a, int n_shares, const int32_t *keys, size_t row,
                           uint32_t part)
{
    int32_t key = keys[row * (size_t)a->row_stride + part * (size_t)a->part_stride];
    int owner = n_shares - 1;
    while (owner > 0 && a->at[owner].first_key > key)
        owner--;
    return owner;
}

/* Of the whole. */
GATHER_FN uint32_t gather_columns(const gather_args *a, int n_shares)
{
    uint32_t columns = 0;
    for (int i = 0; i < (a->parts ? 1 : n_shares); i++)
        columns += (uint32_t)a->at[i].columns;
    return columns;
}
