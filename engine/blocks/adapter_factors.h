/* Bringing one adapter's factors from its source to their places on the device. */
#pragma once

#include "engine/blocks/tensors.h"

static inline dtype factor_type(const kernel_table *t)
{
    return t->profile->block ? DTYPE_BF16 : DTYPE_F32;
}

/* It is put together on the host, and goes to the device with its last row. */
typedef struct {
    const void *place;
    int32_t outputs, inputs, rows_seen;
    void *packed;
} arriving_factor;

/* All zeros is empty. */
typedef struct {
    tensor_list list; /* as adapter.h describes it; a tensor's `member` is its factor's number */
    VEC(arriving_factor) factors;
} factor_list;

/* Adds what `f` needs for one of the model's tensors, if it has a rank. The tensor lies in a
 * projection that has so many of its matrix's outputs, from `first`. Tensors come in their order. */
void factor_list_add(factor_list *l, const tensor *of_model, const low_rank *f, int32_t first,
                     int32_t outputs);
status factor_list_load(factor_list *l, const kernel_table *t, const weight_source *source,
                        diag *err);
void factor_list_free(factor_list *l); /* the contents */
