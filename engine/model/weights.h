/* Where weights come from: a checkpoint's files, or a seed. */
#pragma once

#include "base/dtype.h"
#include "engine/job/arch.h"

/* Matrices are [outputs][inputs], row-major. Norms and biases are a single row. */
typedef enum {
    WEIGHT_EMBED,
    WEIGHT_FINAL_NORM,
    WEIGHT_HEAD,
    WEIGHT_ATTENTION_NORM, /* from here on, one for each layer */
    WEIGHT_Q,
    WEIGHT_K,
    WEIGHT_V,
    WEIGHT_OUT,
    WEIGHT_MLP_NORM,
    WEIGHT_GATE,
    WEIGHT_UP,
    WEIGHT_DOWN,
    WEIGHT_Q_NORM,
    WEIGHT_K_NORM,
    WEIGHT_Q_BIAS,
    WEIGHT_K_BIAS,
    WEIGHT_V_BIAS,
    WEIGHT_OUT_BIAS,
    WEIGHT_GATE_BIAS,
    WEIGHT_UP_BIAS,
    WEIGHT_DOWN_BIAS,
    WEIGHT_ROLES,
} weight_role;

typedef struct {
    weight_role role;
    int32_t layer; /* 0 for the first three roles */
    int32_t rows, columns;
} weight_shape;

/* The architecture's tensors, one for each `index` from 0; false past the last. */
bool weight_at(const arch *a, size_t index, weight_shape *out);

/* Whole rows of one tensor. `first_row` is a multiple of WEIGHT_PIECE_ROWS. */
enum { WEIGHT_PIECE_ROWS = 32 };
typedef struct {
    weight_shape tensor;
    dtype type;
    int32_t first_row, n_rows;
    const void *data; /* aligned for its type, and valid only during the call */
} weight_piece;

typedef status weight_sink(void *context, const weight_piece *piece, diag *err);

typedef struct {
    void *self;
    /* The type of every matrix. Norms and biases may have others. */
    dtype matrix_type;
    /* Gives `sink`, on the calling thread, every row of every tensor of `a` exactly once, in any
     * order. Fails before the first piece if a tensor is missing or has another shape. */
    status (*stream)(void *self, const arch *a, weight_sink *sink, void *context, diag *err);
} weight_source;

typedef struct {
    uint64_t seed;
    dtype type;
} weight_recipe;

/* Seeded weights, scaled like a trained model's, and the same on every machine. The source
 * borrows `recipe`. */
weight_source random_weights(const weight_recipe *recipe);
