#include "engine/forward/parameters.h"

#include "kernels_invariant/math/bits.h"

typedef struct {
    const arch *arch;
    kernel_table *table;
    parameters *into;
    dtype type;
} loader;

static float *take_vector(const loader *l, bool present, int32_t n)
{
    return present ? block_take(&l->into->memory, (size_t)n, sizeof(float)) : NULL;
}

static matrix take_matrix(const loader *l, int32_t outputs, int32_t inputs, bool gated, bool biased)
{
    matrix m = {.type = l->type, .outputs = outputs, .inputs = inputs, .gated = gated};
    m.bias = take_vector(l, biased, gated ? 2 * outputs : outputs);
    m.packed = block_take(&l->into->memory, l->table->packed_bytes(&m), 1);
    return m;
}

/* In the order of use, so that a prefetch past one matrix lands in the next. */
static void lay_out(const loader *l)
{
    const arch *a = l->arch;
    parameters *p = l->into;
    int32_t q = a->heads * a->head_dim, kv = a->kv_heads * a->head_dim;
    for (layer_parameters *layer = p->layers; layer < p->layers + a->layers; layer++) {
        layer->attention_norm = take_vector(l, true, a->hidden);
        layer->qkv = take_matrix(l, q + 2 * kv, a->hidden, false, a->qkv_bias);
        layer->q_norm = take_vector(l, a->qk_norm, a->head_dim);
        layer->k_norm = take_vector(l, a->qk_norm, a->head_dim);
        layer->out = take_matrix(l, a->hidden, q, false, a->out_bias);
        layer->mlp_norm = take_vector(l, true, a->hidden);
        layer->gate_up = take_matrix(l, a->mlp, a->hidden, true, a->mlp_bias);
        layer->down = take_matrix(l, a->hidden, a->mlp, false, a->mlp_bias);
    }
    p->final_norm = take_vector(l, true, a->hidden);
    p->head = take_matrix(l, a->vocab, a->hidden, false, false);
    p->embedding = a->tied ? p->head : take_matrix(l, a->vocab, a->hidden, false, false);
}

/* Where a tensor goes: into a matrix, from a row of one part, or into a vector, from an index. */
typedef struct {
    const matrix *matrix;
    float *vector;
    int32_t part, offset;
} place;

static place place_of(const loader *l, const weight_shape *tensor)
{
    const parameters *p = l->into;
    const layer_parameters *layer = &p->layers[tensor->layer];
    int32_t k = l->arch->heads * l->arch->head_dim, v = k + l->arch->kv_heads * l->arch->head_dim;
    const place places[WEIGHT_ROLES] = {
        [WEIGHT_EMBED] = {.matrix = &p->embedding},
        [WEIGHT_FINAL_NORM] = {.vector = p->final_norm},
        [WEIGHT_HEAD] = {.matrix = &p->head},
        [WEIGHT_ATTENTION_NORM] = {.vector = layer->attention_norm},
        [WEIGHT_Q] = {.matrix = &layer->qkv},
        [WEIGHT_K] = {.matrix = &layer->qkv, .offset = k},
        [WEIGHT_V] = {.matrix = &layer->qkv, .offset = v},
        [WEIGHT_OUT] = {.matrix = &layer->out},
        [WEIGHT_MLP_NORM] = {.vector = layer->mlp_norm},
        [WEIGHT_GATE] = {.matrix = &layer->gate_up},
        [WEIGHT_UP] = {.matrix = &layer->gate_up, .part = 1},
        [WEIGHT_DOWN] = {.matrix = &layer->down},
        [WEIGHT_Q_NORM] = {.vector = layer->q_norm},
        [WEIGHT_K_NORM] = {.vector = layer->k_norm},
        [WEIGHT_Q_BIAS] = {.vector = layer->qkv.bias},
        [WEIGHT_K_BIAS] = {.vector = layer->qkv.bias, .offset = k},
        [WEIGHT_V_BIAS] = {.vector = layer->qkv.bias, .offset = v},
        [WEIGHT_OUT_BIAS] = {.vector = layer->out.bias},
        [WEIGHT_GATE_BIAS] = {.vector = layer->gate_up.bias},
        [WEIGHT_UP_BIAS] = {.vector = layer->gate_up.bias, .offset = l->arch->mlp},
        [WEIGHT_DOWN_BIAS] = {.vector = layer->down.bias},
    };
    return places[tensor->role];
}

static status take_piece(void *context, const weight_piece *piece, diag *err)
{
    (void)err;
    const loader *l = context;
    place to = place_of(l, &piece->tensor);
    if (to.matrix) {
        l->table->pack_weights(l->table, &(pack_args){.into = to.matrix,
                                                      .part = to.part,
                                                      .first_row = to.offset + piece->first_row,
                                                      .n_rows = piece->n_rows,
                                                      .rows = piece->data});
        return OK;
    }
    size_t n = (size_t)piece->tensor.columns;
    float *values = mem_new(n, sizeof *values);
    for (size_t i = 0; i < n; i++)
        values[i] = dtype_load(piece->type, piece->data, i);
    device *d = l->table->device;
    d->ops->upload(d, to.vector + to.offset, values, n * sizeof *values);
    free(values);
    return OK;
}

status parameters_load(const arch *a, kernel_table *t, const weight_source *source, parameters *out,
                       diag *err)
{
    device *d = t->device;
    loader l = {a, t, out, source->matrix_type};
    *out = (parameters){.layers = mem_new((size_t)a->layers, sizeof *out->layers)};
    lay_out(&l);
    void **memory = block_seal(&out->memory);
    TRY(d->ops->alloc(d, out->memory.size, "the weights", memory, err));
    lay_out(&l);
    TRY(source->stream(source->self, a, take_piece, &l, err));
    return device_finish(d, err);
}

void parameters_free(parameters *p, device *d)
{
    if (p->memory.base)
        d->ops->release(d, p->memory.base, p->memory.size);
    free(p->layers);
}
