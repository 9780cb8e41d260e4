#include "engine/blocks/adapter_factors.h"

static int32_t number_of(factor_list *l, const void *place, int32_t outputs, int32_t inputs)
{
    for (size_t i = l->factors.n; i--;)
        if (l->factors.at[i].place == place)
            return (int32_t)i;
    vec_push(&l->factors, (arriving_factor){place, outputs, .inputs = inputs});
    return (int32_t)l->factors.n - 1;
}

void factor_list_add(factor_list *l, const tensor *of_model, const low_rank *f, int32_t first,
                     int32_t outputs)
{
    const tensor *t = of_model;
    if (!f->rank)
        return;
    if (t->first == first)
        vec_push(&l->list.tensors, (tensor){t->block, t->name, TENSOR_FACTOR_A, f->rank, t->columns,
                                            .member = number_of(l, f->a, f->rank, t->columns)});
    vec_push(&l->list.tensors,
             (tensor){t->block, t->name, TENSOR_FACTOR_B, t->rows, f->rank,
                      .first = t->first - first, .member = number_of(l, f->b, outputs, f->rank)});
}

typedef struct {
    factor_list *list;
    const kernel_table *table;
} loading;

static status take_piece(void *context, const weight_piece *piece, diag *err)
{
    (void)err;
    const loading *l = context;
    const tensor *t = piece->tensor;
    arriving_factor *f = &l->list->factors.at[t->member];
    dtype type = factor_type(l->table);
    size_t bytes = factor_values(f->outputs, f->inputs) * dtype_size(type), at = 0;
    if (!f->packed)
        f->packed = mem_new(bytes, 1);
    for (int32_t row = t->first + piece->first_row, end = row + piece->n_rows; row < end; row++)
        for (int32_t k = 0; k < f->inputs; k++)
            dtype_store(type, f->packed, factor_index(f->inputs, row, k),
                        dtype_load(t->format.type, piece->rows.values, at++));
    if ((f->rows_seen += piece->n_rows) < f->outputs)
        return OK;
    l->table->device->ops->upload(l->table->device, (void *)f->place, f->packed, bytes);
    free(f->packed);
    f->packed = NULL;
    return OK;
}

status factor_list_load(factor_list *l, const kernel_table *t, const weight_source *source,
                        diag *err)
{
    TRY(source->describe(source->self, &l->list, err));
    return source->stream(source->self, &l->list, take_piece, &(loading){l, t}, err);
}

void factor_list_free(factor_list *l)
{
    vec_foreach (arriving_factor, f, &l->factors)
        free(f->packed);
    vec_free(&l->factors);
    vec_free(&l->list.tensors);
}
