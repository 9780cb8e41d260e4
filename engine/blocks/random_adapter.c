#include "engine/blocks/random_adapter.h"

#include "engine/blocks/weights.h"

digest random_adapter_digest(uint64_t seed)
{
    return sha256((span){(const char *)&seed, sizeof seed});
}

adapter random_adapter(const arch *a, uint64_t seed, int32_t rank)
{
    weight_recipe *recipe = mem_new(1, sizeof *recipe);
    *recipe = (weight_recipe){.seed = seed, .type = DTYPE_F32};
    adapter made = {random_adapter_digest(seed), .weights = random_weights(recipe)};
    VEC(adapted_projection) all = {0};
    model_weights *w = weights_declare(a);
    vec_foreach (const tensor, t, &w->list.tensors) {
        if (!tensor_takes_adapters(t) || adapter_projection(&made, t->block, t->name))
            continue;
        /* It then adds about a third of what the matrix gives. */
        float scale = 24 / sqrtf((float)t->columns * (float)rank);
        vec_push(&all, (adapted_projection){t->block, t->name, rank, scale});
        made.projections = all.at;
        made.n_projections = all.n;
    }
    weights_free(w);
    return made;
}

void random_adapter_free(adapter *a)
{
    free((void *)a->projections);
    free(a->weights.self);
}
