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

/* Adds what `f` needs for the next of the whole model's tensors, if it has a rank. `own` is the
 * share's part of that tensor, or NULL, and lies among these `outputs` of its matrix. */
void factor_list_add(factor_list *l, const tensor *of_whole, const tensor *own, const low_rank *f,
                     row_range outputs);
status factor_list_load(factor_list *l, const kernel_table *t, const weight_source *source,
                        diag *err);
void factor_list_free(factor_list *l); /* the contents */
