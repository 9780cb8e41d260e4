#include "base/random.h"
#include "engine/blocks/tensors.h"
#include "kernels_invariant/math/bits.h"

enum { PIECE_VALUES = 1 << 21 };

typedef struct {
    int32_t columns;
    void *values; /* [2 x rows of a piece][columns] */
} shared_values;

typedef struct {
    dtype type;
    rng random;
    VEC(shared_values) shared;
} noise;

/* Matrices keep a vector's size, norms stay near 1, and biases are small. */
static void *draw_rows(noise *n, const tensor *t, int32_t rows)
{
    size_t count = (size_t)rows * (size_t)t->columns;
    void *values = mem_new(count, dtype_size(n->type));
    float spread = t->kind == TENSOR_MATRIX ? 2.5f / sqrtf((float)t->columns) : 0.25f;
    for (size_t i = 0; i < count; i++)
        dtype_store(n->type, values, i,
                    fmaf(rng_signed(&n->random), spread, t->kind == TENSOR_NORM));
    return values;
}

static const void *shared_rows(noise *n, const tensor *t, int32_t rows)
{
    vec_foreach (const shared_values, s, &n->shared)
        if (s->columns == t->columns)
            return s->values;
    vec_push(&n->shared, (shared_values){t->columns, draw_rows(n, t, rows)});
    return n->shared.at[n->shared.n - 1].values;
}

/* Drawing billions of values would take half a minute. So the pieces of a large tensor are windows,
 * at random offsets, on values that all the tensors of its width share. */
static status stream_tensor(noise *n, const tensor *t, weight_sink *sink, void *context, diag *err)
{
    int32_t rows = ROUND_UP(CEIL_DIV(PIECE_VALUES, t->columns), WEIGHT_PIECE_ROWS);
    void *own = t->rows > rows ? NULL : draw_rows(n, t, t->rows);
    const char *values = own ? own : shared_rows(n, t, 2 * rows);
    weight_piece piece = {.tensor = t, .type = n->type};
    status s = OK;
    for (; s == OK && piece.first_row < t->rows; piece.first_row += rows) {
        size_t offset = own ? 0 : rng_next(&n->random) % ((size_t)rows * (size_t)t->columns);
        piece.n_rows = MIN(t->rows - piece.first_row, rows);
        piece.data = values + offset * dtype_size(n->type);
        s = sink(context, &piece, err);
    }
    free(own);
    return s;
}

static status stream(void *self, const tensor_list *wanted, weight_sink *sink, void *context,
                     diag *err)
{
    const weight_recipe *recipe = self;
    noise n = {.type = recipe->type, .random = {recipe->seed}};
    status s = OK;
    for (size_t i = 0; s == OK && i < wanted->tensors.n; i++)
        s = stream_tensor(&n, &wanted->tensors.at[i], sink, context, err);
    vec_foreach (shared_values, shared, &n.shared)
        free(shared->values);
    vec_free(&n.shared);
    return s;
}

weight_source random_weights(const weight_recipe *recipe)
{
    return (weight_source){(void *)recipe, recipe->type, stream};
}
