/* Trials of the entries that every layer is made of, other than attention. */
#include "engine/forward/trials/rig.h"

void run_embed(trial_rig *r, const matrix *table)
{
    bool accumulate = r->variant == ADDED_ROWS;
    int32_t width = table->inputs, tokens[] = {44, 0, -2, 17, 32};
    draw_result previous[] = {{.token = 3}, {.token = 31}};
    embed_args a = {.table = table, .n_rows = COUNT_OF(tokens), .accumulate = accumulate};
    a.tokens = rig_upload(r, tokens, sizeof tokens);
    a.previous = rig_upload(r, previous, sizeof previous);
    a.out = accumulate ? random_input(r, "added to", BY_ROW, a.n_rows, width, 1)
                       : rig_blank(r, COUNT_OF(tokens) * width * sizeof(float));
    if (r->variant == HELD_ROWS) {
        a.held = (row_range){17, 15}; /* the tokens have its first, its last and the next */
        a.named = rig_blank(r, sizeof tokens);
    }
    r->t->embed(r->t, &a);
    rig_describe(r, "rows of %d", width);
    rig_input(r, "token", BY_ROW, tokens, a.n_rows, 1);
    record_floats(r, "the output", a.out, a.n_rows, width);
    if (a.named)
        record_array(r, (trial_array){.name = "the tokens", .rows = a.n_rows, .columns = 1},
                     a.named);
}

void try_embed(trial_rig *r, int number)
{
    matrix table =
        random_matrix(r, (matrix){.outputs = 45, .inputs = number ? 200 : 72}, false, false);
    run_embed(r, &table);
}

void run_matmul(trial_rig *r, const matrix *m, int32_t rows, bool accumulate)
{
    matmul_args a = {.weights = m, .n_rows = rows, .accumulate = accumulate};
    a.in = plain_operand(r, rows, m->inputs);
    a.out = m->gated ? rig_blank(r, r->t->operand_bytes(rows, m->outputs))
                     : random_input(r, accumulate ? "added to" : NULL, BY_ROW, rows, m->outputs, 1);
    r->t->matmul(r->t, &a);
    if (m->gated)
        record_operand(r, a.out, rows, m->outputs);
    else
        record_floats(r, "the output", a.out, rows, m->outputs);
}

void try_matmul(trial_rig *r, int number)
{
    static const struct {
        int32_t rows, outputs, inputs;
        bool gated, biased, accumulate;
    } shapes[] = {
        {7, 35, 280, false, true, true},   {1, 40, 300, true, false, false},
        {2, 70, 776, false, false, false}, {3, 33, 64, true, true, false},
        {4, 32, 256, false, false, true},  {5, 9, 18, false, true, false},
        {12, 50, 520, true, true, false},  {17, 131, 200, false, true, true},
        {23, 16, 257, true, false, false}, {65, 34, 264, false, false, true},
        {133, 20, 130, true, true, false}, {290, 33, 72, false, true, false},
    };
    int32_t rows = shapes[number].rows, outputs = shapes[number].outputs;
    matrix m = {.outputs = outputs, .inputs = shapes[number].inputs, .gated = shapes[number].gated};
    m = random_matrix(r, m, shapes[number].biased, true);
    rig_describe(r, "%d rows, %d inputs and %d outputs%s%s", rows, m.inputs, outputs,
                 m.gated ? ", gated" : "", shapes[number].accumulate ? ", accumulating" : "");
    run_matmul(r, &m, rows, shapes[number].accumulate);
}

void try_norm(trial_rig *r, int number)
{
    static const int32_t widths[] = {300, 6, 576, 1031}, picks[] = {19, 0, 7};
    norm_args a = {.n_rows = number % 2 ? 20 : 3, .width = widths[number], .eps = 1e-5f};
    a.pick = number % 2 ? NULL : rig_upload(r, picks, sizeof picks);
    size_t width = (size_t)a.width;
    float *x = rig_floats(r, 20 * width, number == 3 ? 1e-20f : 30);
    a.in = rig_upload(r, x, 20 * width * sizeof *x);
    float *read = mem_new((size_t)a.n_rows * width, sizeof *read);
    for (int32_t row = 0; row < a.n_rows; row++)
        memcpy(read + row * width, x + (a.pick ? picks[row] : row) * width, width * sizeof *x);
    rig_input(r, "x", BY_ROW, read, a.n_rows, a.width);
    free(read);
    free(x);
    a.weight = random_input(r, "weight", BY_COLUMN, a.width, 1, 2);
    rig_describe(r, "%d rows of %d", a.n_rows, a.width);
    a.out = rig_blank(r, r->t->operand_bytes(a.n_rows, a.width));
    r->t->norm(r->t, &a);
    record_operand(r, a.out, a.n_rows, a.width);
}

/* One case is in place, as the results of experts are normed before their sum. */
void try_accumulating_norm(trial_rig *r, int number)
{
    static const struct {
        int32_t rows, width;
        bool in_place, rescaled, extreme;
    } cases[] = {
        {3, 300, .rescaled = false}, {2, 77, .rescaled = true},   {3, 45, .in_place = true},
        {19, 6, false, true, true},  {5, 2816, .rescaled = true}, {20, 1031, .rescaled = false},
    };
    norm_args a = {cases[number].rows, cases[number].width, .eps = 1e-6f,
                   .accumulate = !cases[number].in_place};
    a.in = a.plain = cases[number].extreme ? extreme_input(r, "x", a.n_rows, a.width, 30)
                                           : random_input(r, "x", BY_ROW, a.n_rows, a.width, 30);
    if (a.accumulate)
        a.plain = random_input(r, "added to", BY_ROW, a.n_rows, a.width, 2);
    a.weight = random_input(r, "weight", BY_COLUMN, a.width, 1, 2);
    a.rescale = cases[number].rescaled ? random_input(r, "rescale", BY_ALL, 1, 1, 2) : NULL;
    rig_describe(r, "%d rows of %d%s%s", a.n_rows, a.width, a.rescale ? ", rescaled" : "",
                 a.accumulate ? "" : ", in place");
    r->t->norm(r->t, &a);
    record_floats(r, "the output", a.plain, a.n_rows, a.width);
}

void try_scale(trial_rig *r, int number)
{
    static const struct {
        int32_t rows, width;
        float size, gain;
        bool in_place, accumulate;
    } cases[] = {
        {3, 77, 4, 0.22f, false, true},        {2, 300, 1, 12, true, false},
        {1, 45, 1e-36f, 1e-3f, false, false},  {2, 19, 1e-38f, -0.3f, true, true},
        {37, 1031, 30, 1 / 6.0f, false, true}, {17, 64, 1e30f, 1e9f, true, false},
    };
    scale_args a = {.n_rows = cases[number].rows,
                    .width = cases[number].width,
                    .gain = cases[number].gain,
                    .accumulate = cases[number].accumulate};
    rig_describe(r, "%d rows of %d, times %a%s", a.n_rows, a.width, (double)a.gain,
                 a.accumulate ? ", accumulating" : "");
    a.in = a.out = random_input(r, "x", BY_ROW, a.n_rows, a.width, cases[number].size);
    if (!cases[number].in_place)
        a.out = random_input(r, a.accumulate ? "added to" : NULL, BY_ROW, a.n_rows, a.width, 1);
    r->t->scale(r->t, &a);
    record_floats(r, "the output", a.out, a.n_rows, a.width);
}

void try_capped_scale(trial_rig *r, int number)
{
    static const scale_args cases[] = {
        {2, 301, .gain = 1, .cap = 30},
        {9, 5, .gain = 0.3f, .cap = 7},
        {3, 77, .gain = -1.7f, .accumulate = true, .cap = 0.9f},
        {3, 6001, .gain = 1, .cap = 50},
    };
    scale_args a = cases[number];
    rig_describe(r, "%d rows of %d, times %a, capped at %a%s", a.n_rows, a.width, (double)a.gain,
                 (double)a.cap, a.accumulate ? ", accumulating" : "");
    a.in = a.out = extreme_input(r, "x", a.n_rows, a.width, 3 * a.cap);
    if (a.accumulate)
        a.out = random_input(r, "added to", BY_ROW, a.n_rows, a.width, 1);
    r->t->scale(r->t, &a);
    record_floats(r, "the output", a.out, a.n_rows, a.width);
}
