#include "base/mem.h"
#include "base/random.h"
#include "engine/model/weights.h"
#include "kernels_invariant/math/bits.h"

enum { PIECE_VALUES = 1 << 21 };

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

typedef struct {
    dtype type;
    rng random;
    void *values; /* [2 x rows of a piece][columns] */
    weight_role filled_for;
} noise;

/* Drawing billions of values would take half a minute. So the pieces of a large tensor are windows,
 * at random offsets, on values that all the tensors of its role share. */
static status stream_tensor(noise *n, weight_shape tensor, weight_sink *sink, void *context,
                            diag *err)
{
    size_t columns = (size_t)tensor.columns, size = dtype_size(n->type);
    int32_t rows = ROUND_UP(CEIL_DIV(PIECE_VALUES, tensor.columns), WEIGHT_PIECE_ROWS);
    bool large = tensor.rows > rows;
    if (!large || n->filled_for != tensor.role) {
        size_t count = (size_t)(large ? 2 * rows : tensor.rows) * columns;
        n->values = mem_resize(n->values, count, size);
        n->filled_for = tensor.role;
        fill(&tensor, &n->random, n->type, n->values, count);
    }
    weight_piece piece = {.tensor = tensor, .type = n->type};
    for (; piece.first_row < tensor.rows; piece.first_row += rows) {
        size_t offset = large ? rng_next(&n->random) % ((size_t)rows * columns) : 0;
        piece.n_rows = MIN(tensor.rows - piece.first_row, rows);
        piece.data = (char *)n->values + offset * size;
        TRY(sink(context, &piece, err));
    }
    return OK;
}

static status stream(void *self, const arch *a, weight_sink *sink, void *context, diag *err)
{
    const weight_recipe *recipe = self;
    noise n = {.type = recipe->type, .random = {recipe->seed}, .filled_for = WEIGHT_ROLES};
    status s = OK;
    weight_shape tensor;
    for (size_t i = 0; s == OK && weight_at(a, i, &tensor); i++)
        s = stream_tensor(&n, tensor, sink, context, err);
    free(n.values);
    return s;
}

weight_source random_weights(const weight_recipe *recipe)
{
    return (weight_source){(void *)recipe, recipe->type, stream};
}
