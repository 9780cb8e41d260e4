/* What an encoder holds. Private to this folder. */
#pragma once

#include "base/device/region.h"
#include "engine/encoder/encoder.h"
#include "engine/encoder/rows.h"

/* A table's matmul reads operands, and the only way in for plain rows is its `norm`. With this
 * eps, beside which any mean square of activations rounds away, the factor is exactly 1 / this
 * weight, and so the norm copies. */
#define COPYING_EPS 0x1p80f
#define COPYING_WEIGHT 0x1p40f

typedef struct {
    matrix q, k, v, out, up, down;
    norm_weights attention_norm, mlp_norm;
} encoder_layer;

struct encoder {
    encoder_shape shape;
    backend backend;
    kernel_table *table;
    region memory; /* all that follows points into it */

    float *words, *positions, *segments; /* [][hidden] */
    norm_weights input_norm;
    encoder_layer *layers;

    float *x, *q, *k, *v, *mixed; /* [positions][hidden] */
    float *wide;                  /* [positions][mlp] */
    void *operand;
    float *copying_weights;
};
