/* What LoRA adapters add to a matrix's products. */
#include "base/mem.h"
#include "kernels_invariant/math/layer.h"
#include "kernels_invariant/reference/entries.h"

size_t reference_adapt_work_bytes(const kernel_table *t, const adaptation *with)
{
    (void)t;
    (void)with;
    return MAX_RANK * sizeof(float);
}

static float factor_value(const profile *p, const void *factor, int32_t inputs, int32_t output,
                          int32_t input)
{
    return dtype_load(p->block ? DTYPE_BF16 : DTYPE_F32, factor,
                      factor_index(inputs, output, input));
}

/* Element j of A x. */
static float shrink(const profile *p, const low_rank *f, int32_t j, const float *x, int32_t inputs)
{
    float sum = 0.0f;
    for (int32_t start = 0; start < inputs; start += PRODUCT_CHUNK) {
        float c = 0.0f;
        for (int32_t k = start; k < MIN(start + PRODUCT_CHUNK, inputs); k++)
            c = fmaf(factor_value(p, f->a, inputs, j, k),
                     p->block ? bf16_value(bf16_round(x[k])) : x[k], c);
        sum = start ? sum + c : c;
    }
    return sum;
}

void reference_adapt(kernel_table *t, const adapt_args *a)
{
    const adaptation *w = a->with;
    float *shrunk = a->work;
    for (size_t row = 0; row < (size_t)a->n_rows; row++)
        for (int32_t p = 0; a->adapters[row] != NO_ADAPTER && p < w->n_projections; p++) {
            const low_rank *f = &w->factors[a->adapters[row] * w->n_projections + p];
            const float *x = (const float *)a->in + row * (size_t)w->inputs;
            float *y = a->y + row * (size_t)w->outputs + w->projections[p].first;
            for (int32_t j = 0; j < f->rank; j++)
                shrunk[j] = shrink(t->profile, f, j, x, w->inputs);
            for (int32_t i = 0; f->rank && i < w->projections[p].outputs; i++) {
                float c = 0.0f;
                for (int32_t j = 0; j < f->rank; j++)
                    c = fmaf(factor_value(t->profile, f->b, f->rank, i, j), shrunk[j], c);
                y[i] = fmaf(f->scale, c, y[i]);
            }
        }
}
