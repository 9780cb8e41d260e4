/* The random arrays, matrices and operands that trials give to entries, and the records of what
 * comes back. */
#include "engine/forward/trials/rig.h"
#include "kernels_invariant/math/bits.h"

enum { PROBE_OUTPUTS = 8 };

float *random_input(trial_rig *r, const char *name, input_use use, int32_t rows, int32_t columns,
                    float scale)
{
    size_t n = (size_t)rows * (size_t)columns;
    float *values = rig_floats(r, n, scale);
    if (name)
        rig_input(r, name, use, values, rows, columns);
    return rig_give(r, values, n);
}

float *extreme_input(trial_rig *r, const char *name, int32_t rows, int32_t columns, float scale)
{
    static const float extremes[] = {NAN,   INFINITY, -INFINITY, -0.0f, 1e-40f,
                                     1e20f, -1e20f,   70,        -70};
    size_t width = (size_t)columns, n = (size_t)rows * width, count = COUNT_OF(extremes);
    float *values = rig_floats(r, n, scale);
    for (size_t row = 0; row < MIN((size_t)rows, 2 * count); row++) /* at each end of a row */
        values[row * width + (row < count ? 0 : width - 1)] = extremes[row % count];
    rig_input(r, name, BY_ROW, values, rows, columns);
    return rig_give(r, values, n);
}

void record_array(trial_rig *r, trial_array shape, const void *memory)
{
    size_t bytes = (size_t)shape.rows * (size_t)shape.columns * sizeof(uint32_t);
    void *words = mem_new(bytes, 1);
    rig_download(r, words, memory, bytes);
    shape.first_row = r->first_row;
    rig_output(r, shape, words);
    free(words);
}

void record_floats(trial_rig *r, const char *name, const float *memory, int32_t rows,
                   int32_t columns)
{
    record_array(r,
                 (trial_array){.name = name, .rows = rows, .columns = columns, .activations = true},
                 memory);
}

/* Leaves `values` as the matrix's type rounds them. */
static void pack_part(trial_rig *r, const matrix *m, int32_t part, float *values)
{
    size_t n = (size_t)m->outputs * (size_t)m->inputs;
    void *stored = mem_new(n, dtype_size(m->format.type));
    for (size_t i = 0; i < n; i++) {
        dtype_store(m->format.type, stored, i, values[i]);
        values[i] = dtype_load(m->format.type, stored, i);
    }
    r->t->pack_weights(r->t, &(pack_args){m, part, 0, m->outputs, {.values = stored}});
    free(stored);
}

matrix random_matrix(trial_rig *r, matrix shape, bool biased, bool is_input)
{
    matrix m = shape;
    m.format.type = r->weights;
    rig_place_matrix(r, &m);
    m.bias = biased ? random_input(r, "bias", BY_COLUMN, 2 * m.outputs, 1, 1) : NULL;
    for (int32_t i = 0; i < MAX(m.count, 1) << m.gated; i++) {
        int32_t part = i & m.gated;
        matrix member = matrix_member(&m, i >> m.gated);
        float *values = rig_floats(r, (size_t)m.outputs * (size_t)m.inputs, 0.5f);
        pack_part(r, &member, part, values);
        if (is_input)
            rig_input(r, part ? "up weights" : "weights", BY_COLUMN, values, m.outputs, m.inputs);
        free(values);
    }
    return m;
}

static matrix identity_matrix(trial_rig *r, int32_t size)
{
    matrix m = {.format.type = r->weights, .outputs = size, .inputs = size};
    m.packed = rig_blank(r, r->t->packed_bytes(&m));
    float *values = mem_new((size_t)size * (size_t)size, sizeof *values);
    for (size_t i = 0; i < (size_t)size; i++)
        values[i * (size_t)size + i] = 1;
    pack_part(r, &m, 0, values);
    free(values);
    return m;
}

void record_operand(trial_rig *r, const void *in, int32_t rows, int32_t columns)
{
    bool whole = r->record->in_detail;
    matrix probe = whole ? identity_matrix(r, columns)
                         : random_matrix(r, (matrix){.outputs = PROBE_OUTPUTS, .inputs = columns},
                                         false, false);
    float *out = rig_blank(r, (size_t)rows * (size_t)probe.outputs * sizeof *out);
    r->t->matmul(r->t, &(matmul_args){&probe, rows, in, out, false});
    record_floats(r, whole ? "the output" : "sums over the output", out, rows, probe.outputs);
}

/* Rows of 1 and -1 keep their size. */
const void *plain_operand(trial_rig *r, int32_t rows, int32_t width)
{
    size_t n = (size_t)rows * (size_t)width;
    float *signs = rig_floats(r, n, 1);
    for (size_t i = 0; i < n; i++)
        signs[i] = signs[i] < 0 ? -1.0f : 1.0f;
    norm_args a = {.n_rows = rows, .width = width, .in = rig_upload(r, signs, n * sizeof *signs)};
    float *weight = rig_floats(r, (size_t)width, 2);
    for (size_t i = 0; i < n; i++)
        signs[i] *= weight[i % (size_t)width];
    rig_input(r, "x", BY_ROW, signs, rows, width);
    free(signs);
    a.weight = rig_give(r, weight, (size_t)width);
    a.out = rig_blank(r, r->t->operand_bytes(rows, width));
    r->t->norm(r->t, &a);
    return a.out;
}
