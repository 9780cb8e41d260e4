/* Multiplying by a matrix that adapters may add to. */
#pragma once

#include "base/mem.h"
#include "kernels_invariant/table.h"

typedef struct {
    int32_t block;
    const matrix *declared; /* by that */
    matrix stacked;         /* if that is gated, this holds its weights, as a plain matrix */
    adaptation with;
    const char *names[MAX_STACKED]; /* of its projections */
} adapted_matrix;

/* Among its projections; their count if none has that name. */
int32_t adapted_place_of(const adapted_matrix *m, const char *name);

/* The adapters of one step's rows, in one block. The arrays are on the device. */
typedef struct {
    const adapted_matrix *matrices; /* host */
    size_t n_matrices;
    const int32_t *of_rows; /* as adapt_args has them; NULL if no row has an adapter */
    float *products;        /* [rows][the most outputs of a matrix] */
    void *work;
} pass_adapters;

/* The matmul, of the step's rows from `first_row`, with what their adapters add. */
void adapted_matmul(kernel_table *t, const pass_adapters *p, int32_t first_row, matmul_args a);
