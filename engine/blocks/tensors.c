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

static void declare_part(tensor_list *list, matrix *m, int32_t member, int32_t part, projection p)
{
    int32_t first = m->gated ? 0 : m->outputs;
    vec_push(&list->tensors, (tensor){list->block, p.name, TENSOR_MATRIX, p.outputs, m->inputs, m,
                                      part, first, .member = member});
    m->outputs = first + p.outputs;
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
    for (int32_t member = 0; member < MAX(count, 1); member++) {
        *out = (matrix){.inputs = inputs, .gated = gated, .count = count};
        for (size_t i = 0; i < n; i++)
            declare_part(list, out, member, gated ? (int32_t)i : 0, projections[i]);
    }
    if (biased)
        declare_biases(list, start);
}

void declare_matrix(tensor_list *list, matrix *out, int32_t inputs, bool gated, bool biased,
                    const projection *projections, size_t n)
{
    declare_matrices(list, out, 0, inputs, gated, biased, projections, n);
}
