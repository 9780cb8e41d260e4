#include "engine/blocks/tensors.h"

void declare_norm(tensor_list *list, float **out, const char *name, int32_t width, bool plus_one)
{
    vec_push(&list->tensors, (tensor){list->block, name, TENSOR_NORM, 1, width, .array = out,
                                      .plus_one = plus_one});
}

void declare_row_norm(tensor_list *list, norm_weights *out, const char *name, int32_t hidden,
                      norm_spec spec)
{
    declare_norm(list, &out->weight, name, hidden, spec.plus_one);
    if (spec.centred)
        vec_push(&list->tensors,
                 (tensor){list->block, name, TENSOR_BIAS, 1, hidden, .array = &out->bias});
}

void declare_values(tensor_list *list, float **out, const char *name, int32_t rows, int32_t columns,
                    float centre, float spread)
{
    vec_push(&list->tensors, (tensor){list->block, name, TENSOR_VALUES, rows, columns, .array = out,
                                      .centre = centre, .spread = spread});
}

static int32_t count_kept(const tensor_cut *kept, int32_t all)
{
    int32_t n = 0;
    for (size_t i = 0; i < COUNT_OF(kept->ranges); i++)
        n += kept->ranges[i].n;
    return kept->is_cut ? n : all;
}

void keep_values(tensor_list *list, tensor_cut kept)
{
    tensor *t = &list->tensors.at[list->tensors.n - 1];
    int32_t *side = t->rows == 1 ? &t->columns : &t->rows;
    *side = count_kept(&kept, *side);
    t->kept = kept;
}

projection own_columns(const tensor_list *list, const char *name, int32_t outputs)
{
    return (projection){name, outputs, cut_to(share_of_columns(list->share, outputs))};
}

bool tensor_is_others(const tensor *t)
{
    return !t->rows || !t->columns || t->member < 0 ||
           (t->matrix && t->member >= MAX(t->matrix->count, 1));
}

static void declare_part(tensor_list *list, matrix *m, int32_t member, int32_t part, projection p)
{
    int32_t first = m->gated ? 0 : m->outputs, outputs = count_kept(&p.kept, p.outputs);
    vec_push(&list->tensors, (tensor){list->block, p.name, TENSOR_MATRIX, outputs, m->inputs, m,
                                      part, first, .member = member, .kept = p.kept});
    m->outputs = first + outputs;
}

void declare_outputs(tensor_list *list, matrix *out, projection outputs)
{
    declare_part(list, out, 0, 0, outputs);
}

void declare_biases(tensor_list *list, size_t start)
{
    for (size_t i = start, end = list->tensors.n; i < end; i++) {
        tensor bias = list->tensors.at[i];
        bias.kind = TENSOR_BIAS;
        bias.columns = bias.rows;
        bias.rows = 1;
        vec_push(&list->tensors, bias);
    }
}

void declare_matrices(tensor_list *list, matrix *out, int32_t count, int32_t inputs, bool gated,
                      bool biased, const projection *projections, size_t n)
{
    size_t start = list->tensors.n;
    row_range held = share_of_items(list->share, count);
    for (int32_t member = 0; member < MAX(count, 1); member++) {
        *out = (matrix){.inputs = inputs, .gated = gated, .count = held.n};
        for (size_t i = 0; i < n; i++)
            declare_part(list, out, member - held.first, gated ? (int32_t)i : 0, projections[i]);
    }
    if (biased)
        declare_biases(list, start);
}

void declare_matrix(tensor_list *list, matrix *out, int32_t inputs, bool gated, bool biased,
                    const projection *projections, size_t n)
{
    declare_matrices(list, out, 0, inputs, gated, biased, projections, n);
}
