#include "engine/blocks/weights.h"

#include "kernels_invariant/math/bits.h"

const block_kind *block_kind_of(const block_spec *b)
{
    static const block_kind *const kinds[BLOCK_TYPES] = {[BLOCK_ATTENTION] = &attention_block,
                                                         [BLOCK_MLP] = &mlp_block,
                                                         [BLOCK_DELTA_NET] = &delta_net_block,
                                                         [BLOCK_EXPERTS] = &experts_block};
    return kinds[b->type];
}

model_weights *weights_declare(const arch *a)
{
    model_weights *w = mem_new(1, sizeof *w);
    for (size_t i = 0; i < a->blocks.n; i++) {
        const block_kind *kind = block_kind_of(arch_block(a, i));
        vec_push(&w->blocks, mem_new(1, kind->weights_size));
        w->list.block = (int32_t)i;
        kind->declare(arch_block(a, i), a->hidden, w->blocks.at[i], &w->list);
    }
    w->list.block = NO_BLOCK;
    head_declare(a, &w->head, &w->list);
    return w;
}

status weights_describe(model_weights *w, const weight_source *source, const profile *p, diag *err)
{
    TRY(source->describe(source->self, &w->list, err));
    formats_choose(&w->list, p);
    return OK;
}

/* In the order of use, so that a prefetch past one matrix lands in the next. */
static void lay_out(model_weights *w, const kernel_table *table)
{
    vec_foreach (const tensor, t, &w->list.tensors) {
        matrix *m = t->matrix;
        if (t->array) {
            *t->array = region_take(&w->memory, (size_t)t->rows * t->columns, sizeof(float));
        } else if (tensor_leads(t) && t->kind == TENSOR_BIAS) {
            m->bias = region_take(&w->memory, (size_t)m->outputs << m->gated, sizeof(float));
        } else if (tensor_leads(t)) {
            m->stride = ROUND_UP(table->packed_bytes(m), 256);
            m->packed = region_take(&w->memory, (size_t)MAX(m->count, 1), m->stride);
        }
    }
}

/* Widens n of a piece's values, which lie `step` apart from `first`, into `to` on the device. */
static void upload_values(device *d, const weight_piece *piece, size_t first, size_t step, size_t n,
                          float *to)
{
    const tensor *t = piece->tensor;
    float *values = mem_new(n, sizeof *values);
    for (size_t i = 0; i < n; i++) {
        float stored = dtype_load(t->format.type, piece->rows.values, first + i * step);
        values[i] = t->plus_one ? 1.0f + stored : stored;
    }
    d->ops->upload(d, to, values, n * sizeof *values);
    free(values);
}

static status take_piece(void *context, const weight_piece *piece, diag *err)
{
    (void)err;
    kernel_table *table = context;
    const tensor *t = piece->tensor;
    size_t n = (size_t)t->columns;
    if (t->kind == TENSOR_MATRIX)
        formats_pack(table, piece);
    else if (t->rows == 1)
        upload_values(table->device, piece, 0, 1, n,
                      t->array ? *t->array : t->matrix->bias + (size_t)t->part * n + t->first);
    else
        for (size_t column = 0; column < n; column++)
            upload_values(table->device, piece, column, n, (size_t)piece->n_rows,
                          *t->array + column * (size_t)t->rows + piece->first_row);
    return OK;
}

status weights_load(model_weights *w, kernel_table *t, const weight_source *source, diag *err)
{
    device *d = w->device = t->device;
    lay_out(w, t);
    void **memory = region_seal(&w->memory);
    TRY(d->ops->alloc(d, w->memory.size, "the weights", memory, err));
    lay_out(w, t);
    TRY(source->stream(source->self, &w->list, take_piece, t, err));
    return device_finish(d, err);
}

void weights_free(model_weights *w)
{
    if (!w)
        return;
    if (w->memory.base)
        w->device->ops->release(w->device, w->memory.base, w->memory.size);
    vec_foreach (void *, weights, &w->blocks)
        free(*weights);
    vec_free(&w->blocks);
    vec_free(&w->list.tensors);
    free(w);
}

status weights_survey(const arch *a, const weight_source *source, const profile *p,
                      format_survey *out, diag *err)
{
    model_weights *w = weights_declare(a);
    status s = weights_describe(w, source, p, err);
    if (s == OK)
        *out = formats_survey(&w->list);
    weights_free(w);
    return s;
}
