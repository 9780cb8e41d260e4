/* A model's weights on a device, in the form that a kernel table reads. */
#pragma once

#include "engine/forward/block.h"
#include "engine/model/weights.h"
#include "kernels_invariant/table.h"

typedef struct {
    float *attention_norm, *q_norm, *k_norm, *mlp_norm;
    matrix qkv, out, gate_up, down;
} layer_parameters;

typedef struct {
    matrix embedding, head; /* share their memory if the model ties them */
    float *final_norm;
    layer_parameters *layers;
    block memory;
} parameters;

/* Free `out` with parameters_free, also after a failure. */
status parameters_load(const arch *a, kernel_table *t, const weight_source *source, parameters *out,
                       diag *err);
void parameters_free(parameters *p, device *d);
