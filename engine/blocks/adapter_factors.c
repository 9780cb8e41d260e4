#include "engine/blocks/adapter_factors.h"

/* Their count, if none is there. */
static int32_t number_at(const factor_list *l, const void *place)
{
    size_t i = 0;
    while (i < l->factors.n && l->factors.at[i].place != place)
        i++;
    return (int32_t)i;
}

void factor_list_add(factor_list *l, const tensor *of_whole, const tensor *own, const low_rank *f,
                     row_range outputs)
{
    const tensor *t = of_whole;
    if (!f->rank)
        return;
    int32_t a = number_at(l, f->a);
    if ((size_t)a == l->factors.n) {
        vec_push(&l->factors, (arriving_factor){f->a, f->rank, .inputs = t->columns});
        vec_push(&l->factors, (arriving_factor){f->b, outputs.n, .inputs = f->rank});
        vec_push(&l->list.tensors, (tensor){t->block, t->name, TENSOR_FACTOR_A, f->rank, t->columns,
                                            .member = a, .kept = cut_to((row_range){0, f->rank})});
    }
    tensor b = {t->block, t->name, TENSOR_FACTOR_B, t->rows, f->rank, .member = a + 1};
    if (own) {
        b.first = own->first - outputs.first;
        b.kept = own->kept.is_cut ? own->kept : cut_to((row_range){0, t->rows});
    }
    vec_push(&l->list.tensors, b);
}

typedef struct {
    factor_list *list;
    const kernel_table *table;
} loading;

/* Those of the piece's rows that lie in `kept`, whose first is the factor's row `to`. */
static void take_rows(const loading *l, const weight_piece *piece, row_range kept, int32_t to)
{
    const tensor *t = piece->tensor;
    int32_t first = MAX(kept.first, piece->first_row);
    int32_t end = MIN(kept.first + kept.n, piece->first_row + piece->n_rows);
    if (first >= end)
        return;
    arriving_factor *f = &l->list->factors.at[t->member];
    dtype type = factor_type(l->table);
    size_t bytes = factor_values(f->outputs, f->inputs) * dtype_size(type);
    size_t at = (size_t)(first - piece->first_row) * (size_t)f->inputs;
    if (!f->packed)
        f->packed = mem_new(bytes, 1);
    for (int32_t row = first; row < end; row++)
        for (int32_t k = 0; k < f->inputs; k++)
            dtype_store(type, f->packed, factor_index(f->inputs, to + row - kept.first, k),
                        dtype_load(t->format.type, piece->rows.values, at++));
    f->rows_seen += end - first;
    if (f->rows_seen < f->outputs)
        return;
    l->table->device->ops->upload(l->table->device, (void *)f->place, f->packed, bytes);
    free(f->packed);
    f->packed = NULL;
}

static status take_piece(void *context, const weight_piece *piece, diag *err)
{
    (void)err;
    const tensor_cut *kept = &piece->tensor->kept;
    int32_t to = piece->tensor->first;
    for (size_t i = 0; i < COUNT_OF(kept->ranges); to += kept->ranges[i++].n)
        take_rows(context, piece, kept->ranges[i], to);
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
