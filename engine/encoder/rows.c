#include "engine/encoder/rows.h"

#include "base/mem.h"
#include "kernels_invariant/math/layer.h"
#include "kernels_invariant/reference/entries.h"

float row_dot(const float *x, const float *y, int32_t n)
{
    float lanes[SUM_LANES] = {0};
    for (int32_t start = 0; start < n; start += SUM_LANES)
        for (int32_t j = 0; j < MIN(SUM_LANES, n - start); j++)
            lanes[j] += x[start + j] * y[start + j];
    return reference_tree(lanes, SUM_LANES);
}

void row_layer_norm(float *x, int32_t n, const norm_weights *weights, float eps)
{
    float sum = 0.0f;
    for (int32_t i = 0; i < n; i++)
        sum += x[i];
    for (int32_t i = 0; i < n; i++)
        x[i] -= sum / (float)n;
    float factor = rms_factor(row_dot(x, x, n), n, eps);
    for (int32_t i = 0; i < n; i++)
        x[i] = x[i] * factor * weights->scale[i] + weights->shift[i];
}

/* Abramowitz and Stegun's formula 7.1.26. */
float erf_f32(float x)
{
    static const float c[] = {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f,
                              0.254829592f};
    float t = 1.0f / (1.0f + 0.3275911f * (x < 0.0f ? -x : x)), p = 0.0f;
    for (size_t i = 0; i < COUNT_OF(c); i++)
        p = (p + c[i]) * t;
    float magnitude = 1.0f - p * exp_f32(-x * x);
    return x < 0.0f ? -magnitude : magnitude;
}

void row_gelu(float *x, int32_t n)
{
    for (int32_t i = 0; i < n; i++)
        x[i] = 0.5f * x[i] * (1.0f + erf_f32(x[i] * (float)M_SQRT1_2));
}

void row_attend(const float *q, const float *keys, const float *values, int32_t n, int32_t stride,
                int32_t head_dim, float *out)
{
    float scores[ENCODER_MAX_POSITIONS], peak = EMPTY_PEAK, sum = 0.0f;
    for (int32_t t = 0; t < n; t++) {
        scores[t] = row_dot(q, keys + (size_t)t * (size_t)stride, head_dim);
        peak = scores[t] > peak ? scores[t] : peak;
    }
    float scale = attention_scale(0, head_dim, 0);
    memset(out, 0, (size_t)head_dim * sizeof *out);
    for (int32_t t = 0; t < n; t++) {
        const float *value = values + (size_t)t * (size_t)stride;
        float weight = exp_f32((scores[t] - peak) * scale);
        sum += weight;
        for (int32_t i = 0; i < head_dim; i++)
            out[i] += weight * value[i];
    }
    for (int32_t i = 0; i < head_dim; i++)
        out[i] /= sum;
}
