/* Trials of quantised matrices: each kind of code, of scale and of group. */
#include "engine/blocks/random_weights.h"
#include "engine/forward/trials/rig.h"

enum { WHOLE_ROW = 1 << 12, MAPPED_GROUPS = 7, WITH_LARGE_SCALES = 8 };

static const struct {
    const char *name;
    weight_format format;
} formats[TRIED_FORMATS] = {
    {"int4", {CODES_INT4, .scales = SCALES_BF16, .group = 32, .zero = 8}},
    {"int4 with zeros", {CODES_INT4, .scales = SCALES_F16, .group = 128, .zero = 1, .zeros = true}},
    {"int4 with f32 scales", {CODES_INT4, .scales = SCALES_F32, .group = 48, .zeros = true}},
    {"mapped int4", {CODES_INT4, .scales = SCALES_F16, .zero = 1, .zeros = true}},
    {"int8", {CODES_INT8, .scales = SCALES_BF16, .group = WHOLE_ROW, .zero = 128}},
    {"int8 with zeros", {CODES_INT8, .scales = SCALES_F16, .group = 16, .zero = 1, .zeros = true}},
    {"mapped int8", {CODES_INT8, .scales = SCALES_F32, .zero = 128}},
    {"fp8 in blocks", {CODES_E4M3, .scales = SCALES_BF16, .group = 128, .banded = true}},
    [WITH_LARGE_SCALES] = {"fp8 with large scales",
                           {CODES_E4M3, .scales = SCALES_F32, .group = 64, .banded = true}},
    {"fp8 by rows", {CODES_E4M3, .scales = SCALES_F32, .group = WHOLE_ROW}},
    {"mapped fp8", {CODES_E4M3, .scales = SCALES_E8M0}},
    [MXFP4_FORMAT] = {"mxfp4", {CODES_E2M1, .scales = SCALES_E8M0, .group = 32}},
    {"nvfp4, multiplied", {CODES_E2M1, .scales = SCALES_E4M3_TIMES, .group = 16}},
    {"nvfp4, divided", {CODES_E2M1, .scales = SCALES_E4M3_OVER, .group = 16}},
    {"mxfp8", {CODES_E4M3, .scales = SCALES_E8M0, .group = 32}},
    {"int8 with f16 scales", {CODES_INT8, .scales = SCALES_F16, .group = 128, .zero = 128}},
    {"mapped int8 with f16 scales", {CODES_INT8, .scales = SCALES_F16, .zero = 128}},
    {"int8 with f32 scales", {CODES_INT8, .scales = SCALES_F32, .group = WHOLE_ROW, .zero = 128}},
    {"int8 with zeros and bf16 scales",
     {CODES_INT8, .scales = SCALES_BF16, .group = 64, .zeros = true}},
};

/* Each part comes as two tensors, the later one first. */
static void pack_part(trial_rig *r, const matrix *m, int32_t part, const int32_t *map, float size)
{
    int32_t cut = m->format.banded ? BAND_ROWS : 19;
    for (int32_t first = cut < m->outputs ? cut : 0, end = m->outputs; end;
         end = first, first = 0) {
        weight_rows rows = random_codes(&r->random, &m->format, end - first, m->inputs, size);
        rows.group_of = map;
        r->t->pack_weights(r->t, &(pack_args){m, part, first, end - first, rows});
        random_codes_free(&rows);
    }
}

const char *fill_with_codes(trial_rig *r, matrix *m, int number)
{
    weight_format *f = &m->format;
    *f = r->codes ? *r->codes : formats[number % TRIED_FORMATS].format;
    f->groups = f->group ? CEIL_DIV(m->inputs, f->group) : MAPPED_GROUPS;
    rig_place_matrix(r, m);
    /* FP8 has other kernels for large scales. */
    bool large = r->codes ? f->codes == CODES_E4M3 && number % 2
                          : number % TRIED_FORMATS == WITH_LARGE_SCALES;
    float size = large ? 0x1p18f : 0.5f;
    int32_t *map = mem_new((size_t)m->inputs, sizeof *map);
    for (int32_t i = 0; i < MAX(m->count, 1); i++) {
        matrix member = matrix_member(m, i);
        for (int32_t k = 0; k < m->inputs; k++)
            map[k] = rng_between(&r->random, 0, MAPPED_GROUPS - 1);
        for (int32_t part = 0; part <= m->gated; part++)
            pack_part(r, &member, part, map, size);
    }
    free(map);
    return r->codes ? "the model's codes" : formats[number % TRIED_FORMATS].name;
}

void try_quantised_embed(trial_rig *r, int number)
{
    matrix table = {.outputs = 45, .inputs = 139};
    const char *name = fill_with_codes(r, &table, number);
    run_embed(r, &table);
    rig_describe(r, "%s", name);
}

void try_quantised_matmul(trial_rig *r, int number)
{
    static const struct {
        int32_t rows, outputs, inputs;
    } shapes[TRIED_SHAPES] = {{1, 36, 288},  {2, 20, 272},  {3, 20, 272}, {4, 20, 272},
                              {5, 20, 275},  {16, 20, 272}, {1, 70, 579}, {31, 66, 336},
                              {64, 34, 130}, {75, 35, 320}};
    bool ruled = r->variant == RULED;
    int shape = ruled ? number % TRIED_SHAPES : number / (r->codes ? 2 : TRIED_FORMATS);
    matrix m = {.outputs = shapes[shape].outputs, .inputs = shapes[shape].inputs};
    m.gated = ruled || (shape && (number + number / 2) % 2);
    m.rule = ruled ? tried_rule(r, number) : m.rule;
    const char *name = fill_with_codes(r, &m, number);
    size_t biases = 2 * (size_t)m.outputs;
    m.bias = number % 3 ? NULL : rig_give(r, rig_floats(r, biases, 1), biases);
    bool accumulate = !m.gated && number % 5 < 2;
    rig_describe(r, "%s; %d rows, %d inputs and %d outputs%s%s", name, shapes[shape].rows, m.inputs,
                 m.outputs, m.gated ? ", gated" : "", accumulate ? ", accumulating" : "");
    run_matmul(r, &m, shapes[shape].rows, accumulate);
}
