/* Gated DeltaNet's shape, and its per-element steps. Shared by C and CUDA. */
#pragma once

#include "kernels_invariant/math/layer.h"

enum {
    DELTA_TAPS = 4, /* of the convolution */
    DELTA_HISTORY = DELTA_TAPS - 1,
    DELTA_LANES = 8, /* of a dot product down a column of the state */
    MAX_DELTA_DIM = 128,
};

/* `value_heads` is a multiple of `key_heads`. Each dim is 32, 64 or 128. */
typedef struct {
    int32_t key_heads, value_heads, key_dim, value_dim;
} delta_shape;

MATH_FN int32_t delta_keys(delta_shape s)
{
    return s.key_heads * s.key_dim;
}

MATH_FN int32_t delta_values(delta_shape s)
{
    return s.value_heads * s.value_dim;
}

/* Of all heads' states. */
MATH_FN size_t delta_state_values(delta_shape s)
{
    return (size_t)delta_values(s) * (size_t)s.key_dim;
}

/* Of the convolution: q, k and v. */
MATH_FN int32_t delta_channels(delta_shape s)
{
    return 2 * delta_keys(s) + delta_values(s);
}

/* What a cell keeps of one position: u, a and b. */
MATH_FN int32_t delta_inputs(delta_shape s)
{
    return delta_channels(s) + 2 * s.value_heads;
}

/* What brings a head of q or k to length 1. */
MATH_FN float unit_factor(float sum_of_squares)
{
    return 1.0f / sqrtf(sum_of_squares + 1e-6f);
}

MATH_FN float query_factor(int32_t key_dim)
{
    return (float)(1.0 / sqrt((double)key_dim));
}

/* `step` is a + step_bias, saturated. */
MATH_FN float delta_decay(float log_decay, float step)
{
    float softplus = step > 20.0f ? step : (float)log_f64(1.0 + (double)exp_f32(step));
    return exp_f32(-exp_f32(log_decay) * softplus);
}
