/* The trial of what LoRA adapters add. */
#include "engine/forward/trials/rig.h"

enum { MOST_ADAPTERS = 4 };

typedef enum { SCATTERED, IN_RUNS, EXTREME } row_kind;

typedef struct {
    int32_t rows, inputs, outputs[MAX_STACKED];
    int32_t n_adapters, ranks[MOST_ADAPTERS][MAX_STACKED];
    row_kind kind;
} adapt_case;

static const void *random_factor(trial_rig *r, int32_t outputs, int32_t inputs)
{
    dtype type = r->t->profile->block ? DTYPE_BF16 : DTYPE_F32;
    size_t n = factor_values(outputs, inputs);
    float *values = rig_floats(r, (size_t)outputs * (size_t)inputs, 0.5f);
    void *packed = mem_new(n, dtype_size(type));
    for (int32_t i = 0; i < outputs * inputs; i++)
        dtype_store(type, packed, factor_index(inputs, i / inputs, i % inputs), values[i]);
    const void *placed = rig_upload(r, packed, n * dtype_size(type));
    free(values);
    free(packed);
    return placed;
}

/* A gap of 3 outputs, which no adapter touches, comes before each projection. */
static adaptation random_adaptation(trial_rig *r, const adapt_case *c)
{
    adaptation w = {c->inputs, .n_adapters = c->n_adapters};
    low_rank factors[MOST_ADAPTERS * MAX_STACKED] = {0};
    while (w.n_projections < MAX_STACKED && c->outputs[w.n_projections])
        w.n_projections++;
    for (int32_t p = 0; p < w.n_projections; p++) {
        w.projections[p].first = w.outputs + 3;
        w.projections[p].outputs = c->outputs[p];
        w.outputs += 3 + c->outputs[p];
        for (int32_t i = 0; i < c->n_adapters; i++) {
            low_rank *f = &factors[i * w.n_projections + p];
            f->rank = c->ranks[i][p];
            w.projections[p].rank = MAX(w.projections[p].rank, f->rank);
            if (!f->rank)
                continue;
            f->scale = 2 * rng_signed(&r->random);
            f->a = random_factor(r, f->rank, c->inputs);
            f->b = random_factor(r, c->outputs[p], f->rank);
        }
    }
    w.factors = rig_upload(r, factors, sizeof factors);
    return w;
}

static const int32_t *random_adapters(trial_rig *r, const adapt_case *c)
{
    int32_t adapters[MAX_ROWS];
    for (int32_t row = 0; row < c->rows; row++) {
        bool stays = c->kind == IN_RUNS && row && rng_next(&r->random) % 24;
        int32_t drawn = (int32_t)(rng_next(&r->random) % (uint64_t)(c->n_adapters + 1)) - 1;
        adapters[row] = row < c->n_adapters ? row : stays ? adapters[row - 1] : drawn;
    }
    rig_input(r, "the adapter", BY_ROW, adapters, c->rows, 1);
    return rig_upload(r, adapters, (size_t)c->rows * sizeof *adapters);
}

/* Rows with a NaN, with an infinity, of zeros and of subnormals, and then others. */
static const void *extreme_operand(trial_rig *r, int32_t rows, int32_t width)
{
    size_t n = (size_t)rows * (size_t)width;
    float *x = rig_floats(r, n, 2);
    x[1] = NAN;
    x[2 * width - 1] = -INFINITY;
    for (int32_t i = 0; i < width; i++) {
        x[2 * width + i] *= 0.0f;
        x[3 * width + i] *= 0x1p-128f;
    }
    rig_input(r, "x", BY_ROW, x, rows, width);
    activate_args a = {rows, width, ACTIVATION_NONE, rig_give(r, x, n),
                       .out = rig_blank(r, r->t->operand_bytes(rows, width))};
    r->t->activate(r->t, &a);
    return a.out;
}

/* Between them, the quick cases have groups of many heights, and several groups for one of a GPU's
 * thread blocks. */
void try_adapt(trial_rig *r, int number)
{
    static const adapt_case cases[ADAPT_SHAPES] = {
        {14, 530, {40, 16, 7}, 3, {{16, 16, 16}, {3, 0, 20}, {0, 1, 0}}, SCATTERED},
        {70, 36, {70}, 4, {{8}, {4}, {17}, {2}}, SCATTERED},
        {9, 300, {33}, 4, {{5}, {16}, {2}, {7}}, EXTREME},
        {1, 64, {2100, 20}, 1, {{8, 4}}, SCATTERED},
        {300, 20, {18, 18}, 2, {{4, 4}, {0, 6}}, IN_RUNS},
        {5, 4400, {12}, 2, {{18}, {2}}, SCATTERED},
        {3, 18, {20, 9}, 2, {{MAX_RANK, 1}, {40, 300}}, SCATTERED},
    };
    const adapt_case *c = &cases[number];
    adaptation with = random_adaptation(r, c);
    rig_describe(r, "%d rows of %d, %d adapters, %d projections", c->rows, c->inputs, c->n_adapters,
                 with.n_projections);
    adapt_args a = {&with, c->rows, .adapters = random_adapters(r, c)};
    a.in = (c->kind == EXTREME ? extreme_operand : plain_operand)(r, c->rows, c->inputs);
    a.y = random_input(r, NULL, BY_ROW, c->rows, with.outputs, c->kind == EXTREME ? 0x1p-126f : 4);
    a.work = rig_blank(r, r->t->adapt_work_bytes(r->t, &with));
    r->t->adapt(r->t, &a);
    record_floats(r, "y", a.y, c->rows, with.outputs);
}
