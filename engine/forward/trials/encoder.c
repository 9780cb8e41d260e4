/* Trials of the row-wise entries that only encoders and pooled heads use. */
#include "engine/forward/trials/rig.h"
#include "kernels_invariant/math/bits.h"

/* The first rows of x become: constant; constant but for an ulp; so large that their squares
 * overflow, and then their sum; subnormal; and each of an infinity and a NaN among plain values. */
static void add_hard_rows(float *x, size_t width)
{
    for (size_t i = 0; i < width; i++) {
        x[i] = 0.3f;
        x[width + i] = i % 3 ? 1.0f : 0x1.000002p0f;
        x[2 * width + i] *= 1e25f;
        x[3 * width + i] = 3e38f;
        x[4 * width + i] *= 1e-41f;
    }
    x[6 * width - 1] = -INFINITY;
    x[6 * width] = NAN;
}

void try_centred_norm(trial_rig *r, int number)
{
    enum { ROWS = 20 };
    typedef enum { NO_PLAIN, APART, IN_PLACE } plain_kind;
    static const struct {
        int32_t width;
        plain_kind plain;
        bool operand, picked, rms, hard;
    } cases[] = {
        {300, IN_PLACE, .operand = true},
        {45, APART, .picked = true},
        {77, IN_PLACE, .rms = true},
        {384, IN_PLACE, .hard = true},
        {6, NO_PLAIN, .operand = true, .picked = true},
        {1031, APART, .operand = true, .hard = true},
        {1024, APART, .operand = true, .picked = true, .rms = true},
        {1, APART, .operand = true},
    };
    static const int32_t picks[] = {19, 0, 7};
    norm_args a = {.n_rows = cases[number].picked ? COUNT_OF(picks) : ROWS,
                   .width = cases[number].width,
                   .eps = number % 3 == 2 ? 1e-5f : 1e-12f};
    size_t width = (size_t)a.width;
    float *x = rig_floats(r, ROWS * width, 30);
    for (size_t i = 0; i < ROWS * width; i++)
        x[i] += 7;
    if (cases[number].hard)
        add_hard_rows(x, width);
    if (cases[number].picked)
        a.pick = rig_upload(r, picks, sizeof picks);
    else
        rig_input(r, "x", BY_ROW, x, ROWS, a.width);
    a.in = x = rig_give(r, x, ROWS * width);
    a.weight = random_input(r, "weight", BY_COLUMN, a.width, 1, 2);
    a.bias = cases[number].rms ? NULL : random_input(r, "bias", BY_COLUMN, a.width, 1, 1);
    if (cases[number].plain != NO_PLAIN)
        a.plain = cases[number].plain == IN_PLACE ? x : rig_blank(r, ROWS * width * sizeof *x);
    a.out = cases[number].operand ? rig_blank(r, r->t->operand_bytes(a.n_rows, a.width)) : NULL;
    rig_describe(r, "%d rows of %d%s%s", a.n_rows, a.width, a.bias ? "" : ", not centred",
                 a.plain == x ? ", in place" : "");
    r->t->norm(r->t, &a);
    if (a.plain)
        record_floats(r, "the plain output", a.plain, a.n_rows, a.width);
    if (a.out)
        record_operand(r, a.out, a.n_rows, a.width);
}

void try_activate(trial_rig *r, int number)
{
    static const char *const names[] = {
        [ACTIVATION_NONE] = "no function", [ACTIVATION_GELU] = "gelu", [ACTIVATION_TANH] = "tanh"};
    /* One in each row, which it may spoil. */
    static const float extremes[] = {NAN,    INFINITY, -INFINITY, -0.0f, 1e-40f, 1e20f,
                                     -1e20f, 11.31f,   -11.32f,   33,    -33};
    static const struct {
        int32_t rows, width;
        float size;
    } shapes[] = {{3, 300, 6}, {19, 7, 1}, {35, 1031, 12}, {1, 64, 0.01f}};
    activate_args a = {shapes[number / 3].rows, shapes[number / 3].width,
                       .function = (activation)(number % 3)};
    size_t width = (size_t)a.width, n = (size_t)a.n_rows * width;
    float *x = rig_floats(r, n, shapes[number / 3].size);
    for (size_t i = 0; number / 3 == 1 && i < COUNT_OF(extremes); i++)
        x[i * width + i % width] = extremes[i];
    rig_input(r, "x", BY_ROW, x, a.n_rows, a.width);
    a.in = rig_give(r, x, n);
    a.out = rig_blank(r, r->t->operand_bytes(a.n_rows, a.width));
    rig_describe(r, "%d rows of %d, %s", a.n_rows, a.width, names[a.function]);
    r->t->activate(r->t, &a);
    record_operand(r, a.out, a.n_rows, a.width);
}

void try_pool(trial_rig *r, int number)
{
    static const struct {
        int32_t rows, width, n_ranges;
        row_range ranges[MAX_SPANS];
    } cases[] = {
        {40, 77, 3, {{0, 1}, {2, 35}, {37, 3}}},
        {MAX_ROWS, 384, 2, {{1, 300}, {319, 1}}},
        {20, 1031, 8, {{0, 2}, {2, 1}, {3, 1}, {4, 1}, {5, 2}, {6, 1}, {7, 6}, {13, 7}}},
        {9, 1, 1, {{0, 9}}},
    };
    pool_args a = {.n_ranges = cases[number].n_ranges, .width = cases[number].width};
    size_t width = (size_t)a.width, n = (size_t)cases[number].rows * width;
    float *x = rig_floats(r, n, 4);
    if (number == 2)
        add_hard_rows(x, width);
    a.in = rig_give(r, x, n);
    a.ranges = rig_upload(r, cases[number].ranges, sizeof cases[number].ranges);
    a.out = rig_blank(r, (size_t)a.n_ranges * width * sizeof *a.out);
    rig_input(r, "the first row and the count", BY_ROW, cases[number].ranges, a.n_ranges, 2);
    rig_describe(r, "%d ranges of rows of %d", a.n_ranges, a.width);
    r->t->pool(r->t, &a);
    record_floats(r, "the output", a.out, a.n_ranges, a.width);
}
