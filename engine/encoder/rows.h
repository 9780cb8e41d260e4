/* The encoder's operations that no kernel table has, each on one row. They use only correctly
 * rounded binary32 operations, none of them fused, in the order stated. */
#pragma once

#include <stdint.h>

enum { ENCODER_MAX_POSITIONS = 8192 };

typedef struct {
    float *scale, *shift;
} norm_weights;

/* The sum of x[i] * y[i]. Product i joins lane i % 32, in rising i; then for w = 16, 8, 4, 2, 1,
 * each lane j < w adds lane j + w. */
float row_dot(const float *x, const float *y, int32_t n);

/* In place. The mean is a sum in rising order; the variance is row_dot of the centred row. */
void row_layer_norm(float *x, int32_t n, const norm_weights *weights, float eps);

/* Within 6e-7 of the error function. */
float erf_f32(float x);

/* In place: x (1 + erf(x / sqrt 2)) / 2. */
void row_gelu(float *x, int32_t n);

/* One head's attention from the query `q` to all n keys, whose rows are `stride` apart as the
 * values' are. Scores are row_dot; weights and weighted values are added in rising position. */
void row_attend(const float *q, const float *keys, const float *values, int32_t n, int32_t stride,
                int32_t head_dim, float *out);
