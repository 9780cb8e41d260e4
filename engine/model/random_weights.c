#include "base/mem.h"
#include "base/random.h"
#include "engine/model/weights.h"
#include "kernels_invariant/math/bits.h"

/* Matrices keep a vector's size, norms stay near 1, and biases are small. */
static void fill(const weight_shape *tensor, rng *r, dtype type, void *values, size_t n)
{
    weight_role role = tensor->role;
    bool norm = role == WEIGHT_FINAL_NORM || role == WEIGHT_ATTENTION_NORM ||
                role == WEIGHT_MLP_NORM || role == WEIGHT_Q_NORM || role == WEIGHT_K_NORM;
    float spread = norm || role >= WEIGHT_Q_BIAS ? 0.25f : 2.5f / sqrtf((float)tensor->columns);
    for (size_t i = 0; i < n; i++)
        dtype_store(type, values, i, fmaf(rng_signed(r), spread, norm ? 1.0f : 0.0f));
}

static status stream(void *self, const arch *a, weight_sink *sink, void *context, diag *err)
{
    const weight_recipe *recipe = self;
    dtype type = recipe->type;
    status s = OK;
    rng r = {recipe->seed};
    weight_piece piece = {.type = type};
    for (size_t i = 0; s == OK && weight_at(a, i, &piece.tensor); i++) {
        size_t columns = (size_t)piece.tensor.columns;
        void *values = mem_new(WEIGHT_PIECE_ROWS * columns, dtype_size(type));
        piece.data = values;
        for (piece.first_row = 0; s == OK && piece.first_row < piece.tensor.rows;
             piece.first_row += WEIGHT_PIECE_ROWS) {
            piece.n_rows = MIN(piece.tensor.rows - piece.first_row, WEIGHT_PIECE_ROWS);
            fill(&piece.tensor, &r, type, values, (size_t)piece.n_rows * columns);
            s = sink(context, &piece, err);
        }
        free(values);
    }
    return s;
}

weight_source random_weights(const weight_recipe *recipe)
{
    return (weight_source){(void *)recipe, recipe->type, stream};
}
