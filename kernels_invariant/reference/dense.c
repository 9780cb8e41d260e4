/* Embedding, norms, matrix products and scaling. */
#include "base/mem.h"
#include "kernels_invariant/math/layer.h"
#include "kernels_invariant/reference/entries.h"
#include "kernels_invariant/reference/tensor_step.h"

float reference_chain(const profile *p, const float *x, const float *y, size_t n, float c)
{
    if (!p->block) {
        for (size_t i = 0; i < n; i++)
            c = fmaf(x[i], y[i], c);
        return c;
    }
    uint16_t a[PRODUCT_CHUNK], b[PRODUCT_CHUNK];
    for (size_t start = 0; start < n; start += PRODUCT_CHUNK) {
        size_t count = MIN(n - start, PRODUCT_CHUNK);
        for (size_t i = 0; i < count; i++) {
            a[i] = bf16_round(x[start + i]);
            b[i] = bf16_round(y[start + i]);
        }
        c = tensor_chain(p, a, b, count, c);
    }
    return c;
}

float reference_tree(float *lanes, int n)
{
    for (int w = n / 2; w >= 1; w /= 2)
        for (int j = 0; j < w; j++)
            lanes[j] += lanes[j + w];
    return lanes[0];
}

void reference_embed(kernel_table *t, const embed_args *a)
{
    size_t width = (size_t)a->table->inputs;
    for (int32_t row = 0; row < a->n_rows; row++) {
        int32_t token = embedded_row(a, (size_t)row, true);
        float *out = a->out + row * width;
        for (size_t i = 0; i < width; i++) {
            float w;
            reference_weights(a->table, (size_t)token, i, 1, &w);
            w = t->profile->block ? bf16_value(bf16_round(w)) : w;
            out[i] = a->accumulate ? out[i] + w : w;
        }
    }
}

static float squares_about(float mean, const float *x, int32_t width)
{
    float lanes[SUM_LANES] = {0};
    for (int32_t i = 0; i < width; i++)
        lanes[i % SUM_LANES] = fmaf(x[i] - mean, x[i] - mean, lanes[i % SUM_LANES]);
    return reference_tree(lanes, SUM_LANES);
}

float reference_sum_of_squares(const float *x, int32_t width)
{
    return squares_about(0.0f, x, width);
}

void reference_rms_norm(const float *x, const float *weight, int32_t width, float eps, float *out)
{
    float factor = rms_factor(reference_sum_of_squares(x, width), width, eps);
    for (int32_t i = 0; i < width; i++)
        out[i] = x[i] * factor * (weight ? weight[i] : 1.0f);
}

static float mean_of(const float *x, int32_t width)
{
    float lanes[SUM_LANES] = {0};
    for (int32_t i = 0; i < width; i++)
        lanes[i % SUM_LANES] += x[i];
    return reference_tree(lanes, SUM_LANES) / (float)width;
}

void reference_norm(kernel_table *t, const norm_args *a)
{
    (void)t;
    size_t width = (size_t)a->width;
    for (size_t row = 0; row < (size_t)a->n_rows; row++) {
        const float *x = a->in + (a->pick ? (size_t)a->pick[row] : row) * width;
        float mean = a->bias ? mean_of(x, a->width) : 0.0f;
        float factor = rms_factor(squares_about(mean, x, a->width), a->width, a->eps);
        for (size_t i = 0, at = row * width; i < width; i++, at++) {
            float y = (x[i] - mean) * factor * a->weight[i];
            if (a->bias)
                y += a->bias[i];
            if (a->accumulate)
                y = a->rescale ? (a->plain[at] + y) * *a->rescale : a->plain[at] + y;
            if (a->out)
                ((float *)a->out)[at] = y;
            if (a->plain)
                a->plain[at] = y;
        }
    }
}

static float activated(const activate_args *a, size_t row, size_t i)
{
    size_t width = (size_t)a->width;
    if (a->function == ACTIVATION_GATE)
        return gate_value(a->rule, a->in[2 * row * width + i], a->in[(2 * row + 1) * width + i]);
    float x = a->in[row * width + i];
    return a->function == ACTIVATION_GELU   ? gelu(x)
           : a->function == ACTIVATION_TANH ? tanh_f32(x)
                                            : x;
}

void reference_activate(kernel_table *t, const activate_args *a)
{
    (void)t;
    float *out = a->out;
    for (size_t row = 0; row < (size_t)a->n_rows; row++)
        for (size_t i = 0; i < (size_t)a->width; i++)
            *out++ = activated(a, row, i);
}

void reference_pool(kernel_table *t, const pool_args *a)
{
    (void)t;
    size_t width = (size_t)a->width;
    for (size_t r = 0; r < (size_t)a->n_ranges; r++)
        for (size_t i = 0; i < width; i++) {
            const float *column = a->in + a->ranges[r].first * width + i;
            float sum = column[0];
            for (size_t row = 1; row < (size_t)a->ranges[r].n; row++)
                sum += column[row * width];
            a->out[r * width + i] = sum / (float)a->ranges[r].n;
        }
}

/* Row `output` of the weights times x, plus its bias. Fused multiply-adds start afresh for each
 * chunk, and the chunks are added in order. Tensor steps make one chain. */
static float dot(const profile *p, const matrix *m, size_t output, const float *x)
{
    size_t inputs = (size_t)m->inputs;
    float total = 0.0f, w[PRODUCT_CHUNK];
    for (size_t start = 0; start < inputs; start += PRODUCT_CHUNK) {
        size_t count = MIN(inputs - start, PRODUCT_CHUNK);
        reference_weights(m, output, start, count, w);
        if (p->block || start == 0)
            total = reference_chain(p, x + start, w, count, total);
        else
            total += reference_chain(p, x + start, w, count, 0.0f);
    }
    return m->bias ? total + m->bias[output] : total;
}

void reference_matmul(kernel_table *t, const matmul_args *a)
{
    const matrix *m = a->weights;
    size_t outputs = (size_t)m->outputs;
    for (size_t row = 0; row < (size_t)a->n_rows; row++) {
        const float *x = (const float *)a->in + row * (size_t)m->inputs;
        float *out = (float *)a->out + row * outputs;
        for (size_t j = 0; j < outputs; j++) {
            float y = dot(t->profile, m, j, x);
            if (m->gated)
                y = gate_value(m->rule, y, dot(t->profile, m, outputs + j, x));
            out[j] = a->accumulate ? out[j] + y : y;
        }
    }
}

void reference_scale(kernel_table *t, const scale_args *a)
{
    (void)t;
    for (size_t i = 0; i < (size_t)a->n_rows * (size_t)a->width; i++) {
        float y = a->in[i] * a->gain;
        if (a->cap != 0)
            y = a->cap * tanh_f32(y / a->cap);
        a->out[i] = a->accumulate ? a->out[i] + y : y;
    }
}
