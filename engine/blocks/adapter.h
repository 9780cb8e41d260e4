/* A LoRA adapter, as an engine is given it. Each projection that it adapts gives
 * y + scale x B (A x) in place of y (docs/spec/arithmetic.md). */
#pragma once

#include "base/hash.h"
#include "engine/blocks/tensors.h"

enum { MAX_ADAPTERS = 1024 }; /* of one engine */

typedef struct {
    int32_t block;    /* its place in the architecture */
    const char *name; /* as the block declares it: "attention.q" */
    int32_t rank;     /* from 1 to MAX_RANK */
    float scale;      /* finite */
} adapted_projection;

/* One module in a file may be several projections, as with a fused "qkv_proj", or "attention.q"
 * with "attention.gate", or "attention.k" with "attention.k_as_v". Each is then listed, and each
 * gets the whole of the module's A.
 *
 * `weights` needs only `describe` and `stream`, which may be called more than once while the engine
 * opens, and never after. Their list follows the model's own. Where that has a matrix's tensor of
 * an adapted block and name, this has a TENSOR_FACTOR_B of the same block, name and rows, with
 * `rank` columns. Before the first of each name comes its TENSOR_FACTOR_A, of [rank][inputs]. All
 * values are plain. */
typedef struct {
    digest digest;                         /* by which a job names it; not all zeros */
    const adapted_projection *projections; /* in any order, none twice */
    size_t n_projections;
    weight_source weights;
} adapter;

/* No two have the same digest. */
typedef struct {
    const adapter *at;
    size_t n;
} adapter_list;

/* Whether an adapter may name this tensor of a model's list. Routed experts, routers, embeddings
 * and heads have no adapters. */
static inline bool tensor_takes_adapters(const tensor *t)
{
    return t->kind == TENSOR_MATRIX && t->block != NO_BLOCK && !t->matrix->count &&
           !strstr(t->name, "router");
}

/* NULL if it leaves that one alone. */
static inline const adapted_projection *adapter_projection(const adapter *a, int32_t block,
                                                           const char *name)
{
    for (size_t i = 0; i < a->n_projections; i++)
        if (a->projections[i].block == block && strcmp(a->projections[i].name, name) == 0)
            return &a->projections[i];
    return NULL;
}
