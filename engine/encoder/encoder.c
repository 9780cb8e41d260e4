/* The encoder as its formula. */
#include "base/device/cpu.h"
#include "engine/encoder/state.h"
#include "kernels_invariant/math/layer.h"

/* One text's way through the layers. */
typedef struct {
    encoder *e;
    int32_t n;
} pass;

/* Makes in[n][width] the input of the next products. */
static void take_input(const pass *p, const float *in, int32_t width)
{
    encoder *e = p->e;
    e->table->norm(e->table, &(norm_args){.n_rows = p->n,
                                          .width = width,
                                          .in = in,
                                          .weight = e->copying_weights,
                                          .eps = COPYING_EPS,
                                          .out = e->operand});
}

static void multiply(const pass *p, const matrix *weights, void *out, bool accumulate)
{
    kernel_table *t = p->e->table;
    t->matmul(t, &(matmul_args){weights, p->n, p->e->operand, out, accumulate});
}

static void attend_task(void *context, size_t row, int thread)
{
    (void)thread;
    const pass *p = context;
    const encoder *e = p->e;
    int32_t hidden = e->shape.hidden, head_dim = hidden / e->shape.heads;
    size_t at = row * (size_t)hidden;
    for (int32_t head = 0; head < hidden; head += head_dim)
        row_attend(e->q + at + head, e->k + head, e->v + head, p->n, hidden, head_dim,
                   e->mixed + at + head);
}

static void gelu_task(void *context, size_t row, int thread)
{
    (void)thread;
    const encoder *e = ((const pass *)context)->e;
    row_gelu(e->wide + row * (size_t)e->shape.mlp, e->shape.mlp);
}

static void normalise_rows(const pass *p, const norm_weights *weights)
{
    const encoder_shape *s = &p->e->shape;
    for (size_t row = 0; row < (size_t)p->n; row++)
        row_layer_norm(p->e->x + row * (size_t)s->hidden, s->hidden, weights, s->eps);
}

static void run_layer(pass *p, const encoder_layer *l)
{
    encoder *e = p->e;
    pool *threads = e->backend.device->threads;
    take_input(p, e->x, e->shape.hidden);
    multiply(p, &l->q, e->q, false);
    multiply(p, &l->k, e->k, false);
    multiply(p, &l->v, e->v, false);
    pool_run(threads, (size_t)p->n, attend_task, p);
    take_input(p, e->mixed, e->shape.hidden);
    multiply(p, &l->out, e->x, true);
    normalise_rows(p, &l->attention_norm);

    take_input(p, e->x, e->shape.hidden);
    multiply(p, &l->up, e->wide, false);
    pool_run(threads, (size_t)p->n, gelu_task, p);
    take_input(p, e->wide, e->shape.mlp);
    multiply(p, &l->down, e->x, true);
    normalise_rows(p, &l->mlp_norm);
}

/* The rows' sum has the direction of their mean. */
static void pool_rows(const pass *p, float *out)
{
    int32_t hidden = p->e->shape.hidden;
    memset(out, 0, (size_t)hidden * sizeof *out);
    for (size_t row = 0; row < (size_t)p->n; row++)
        for (int32_t i = 0; i < hidden; i++)
            out[i] += p->e->x[row * (size_t)hidden + (size_t)i];
    float length = sqrtf(row_dot(out, out, hidden));
    for (int32_t i = 0; i < hidden; i++)
        out[i] /= length;
}

void encoder_embed(encoder *e, const int32_t *tokens, int32_t n, float *out)
{
    cpu_set_ieee_mode();
    pass p = {e, n};
    size_t hidden = (size_t)e->shape.hidden;
    for (size_t row = 0; row < (size_t)n; row++)
        for (size_t i = 0; i < hidden; i++)
            e->x[row * hidden + i] = e->words[(size_t)tokens[row] * hidden + i] + e->segments[i] +
                                     e->positions[row * hidden + i];
    normalise_rows(&p, &e->input_norm);
    for (int32_t i = 0; i < e->shape.layers; i++)
        run_layer(&p, &e->layers[i]);
    pool_rows(&p, out);
}

const encoder_shape *encoder_shape_of(const encoder *e)
{
    return &e->shape;
}
