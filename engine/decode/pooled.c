#include "engine/decode/pooled.h"

#include <xxhash.h>

#include "kernels_invariant/math/layer.h"
#include "kernels_invariant/reference/entries.h"

#define LEAST_LENGTH 1e-12f

static uint64_t row_hash(const float *values, int32_t n)
{
    uint64_t tiles[CEIL_DIV(ARCH_MAX_WIDTH, HASH_TILE)];
    size_t n_tiles = 0;
    for (int32_t i = 0; i < n; i += HASH_TILE)
        tiles[n_tiles++] = XXH64(values + i, (size_t)MIN(n - i, HASH_TILE) * sizeof *values, 0);
    return XXH64(tiles, n_tiles * sizeof *tiles, 0);
}

bool pooled_emit(const job *j, const float *pooled, choice *c)
{
    int32_t n = job_values(j);
    bool is_vector = j->model.head.type == HEAD_VECTOR, normalise = j->pooling.normalise;
    float length = is_vector && normalise ? sqrtf(reference_sum_of_squares(pooled, n)) : 1.0f;
    bool finite = isfinite(length);
    for (int32_t i = 0; i < n; i++)
        finite &= isfinite(pooled[i]) != 0;
    if (!finite)
        return false;

    vec_append(&c->values, pooled, (size_t)n);
    if (normalise && !is_vector)
        c->values.at[0] = sigmoid_gate(pooled[0], 1.0f);
    /* As in a row of logits, no zero has a sign. */
    vec_foreach (float, x, &c->values)
        *x = *x / MAX(length, LEAST_LENGTH) + 0.0f;
    vec_push(&c->rows.hashes, row_hash(c->values.at, n));
    return true;
}
