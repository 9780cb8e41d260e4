/* Trials of the entries that a layer is made of. */
#include "engine/forward/trials/rig.h"
#include "kernels_invariant/math/bits.h"

void run_embed(trial_rig *r, const matrix *table)
{
    int32_t width = table->inputs, tokens[] = {44, 0, -2, 17, 32};
    draw_result previous[] = {{.token = 3}, {.token = 31}};
    embed_args a = {.table = table, .n_rows = COUNT_OF(tokens)};
    a.tokens = rig_upload(r, tokens, sizeof tokens);
    a.previous = rig_upload(r, previous, sizeof previous);
    a.out = rig_blank(r, COUNT_OF(tokens) * width * sizeof(float));
    r->t->embed(r->t, &a);
    rig_describe(r, "rows of %d", width);
    rig_input(r, "token", BY_ROW, tokens, a.n_rows, 1);
    record_floats(r, "the output", a.out, a.n_rows, width);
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

typedef enum { EARLIER_ROWS, OWN_ROWS, EXTREME_ROWS } row_kind;

/* Writes the spans' keys and values. Every span reads and writes the same pages. */
static rope_args store_rows(trial_rig *r, rope_args a, const row_span *spans, int32_t n_spans,
                            row_kind kind)
{
    int32_t positions[MAX_ROWS], slots[MAX_ROWS], pages[MAX_PAGES], n = 0, n_decodes = 0;
    for (int32_t i = 0; i < MAX_PAGES; i++)
        pages[i] = i * 3 % MAX_PAGES;
    for (int32_t s = 0; s < n_spans; s++) {
        n_decodes += spans[s].n_rows == 1;
        for (int32_t i = 0; i < spans[s].n_rows; i++, n++) {
            positions[n] = spans[s].first_position + i;
            slots[n] = pages[positions[n] / PAGE_TOKENS] * PAGE_TOKENS + positions[n] % PAGE_TOKENS;
        }
    }
    size_t width = (size_t)(a.shape.heads + 2 * a.shape.kv_heads) * (size_t)a.shape.head_dim;
    float *qkv = rig_floats(r, (size_t)n * width, 4);
    if (kind == EXTREME_ROWS) {
        qkv[width + 1] = NAN;
        qkv[3 * width - 1] = -INFINITY;
        qkv[3 * width] = 1e30f;
    }
    if (kind != EARLIER_ROWS) {
        rig_input(r, "position", BY_ROW, positions, n, 1);
        rig_input(r, "q, k and v", BY_ROW, qkv, n, (int32_t)width);
    }
    a.qkv = rig_give(r, qkv, (size_t)n * width);
    a.rows = (step_rows){.n_rows = n, .n_spans = n_spans, .n_decodes = n_decodes};
    a.rows.positions = rig_upload(r, positions, (size_t)n * sizeof *positions);
    a.rows.slots = rig_upload(r, slots, (size_t)n * sizeof *slots);
    a.rows.spans = rig_upload(r, spans, (size_t)n_spans * sizeof *spans);
    a.rows.pages = rig_upload(r, pages, sizeof pages);
    a.faults = rig_blank(r, (size_t)n * sizeof *a.faults);
    r->t->rope_store_kv(r->t, &a);
    return a;
}

static const float *random_gates(trial_rig *r, int32_t rows, int32_t columns)
{
    static const float extremes[] = {NAN, -70, 70, -INFINITY, -0.0f};
    size_t n = (size_t)rows * (size_t)columns;
    float *gates = memcpy(rig_floats(r, n, 8), extremes, sizeof extremes);
    rig_input(r, "the gate", BY_ROW, gates, rows, columns);
    return rig_give(r, gates, n);
}

void try_attention(trial_rig *r, int number)
{
    /* The last meets saturated queries and keys. */
    static const double scales[] = {0.013, MIN_ATTENTION_SCALE, 0.3, MAX_ATTENTION_SCALE};
    double scale = r->variant == GIVEN_SCALE ? scales[number] : 0;
    static const struct {
        int32_t window, n_spans;
        row_span spans[3];
    } steps[] = {
        {20, 2, {{0, 1, 260, 0}, {1, 3, 254, 0}}},
        {0, 1, {{0, 1, 600, 0}}},
        {0, 3, {{0, 1, 0, 0}, {1, 1, 511, 0}, {2, 5, 254, 0}}},
        {0, 1, {{0, 70, 0, 0}}},
        {37, 2, {{0, 1, 330, 0}, {1, 75, 221, 0}}},
        {300, 1, {{0, 9, 507, 0}}},
    };
    const row_span *spans = steps[number].spans;
    int32_t dim = r->shape.head_dim;
    size_t page_bytes = r->t->kv_layer_bytes(r->t, r->shape), bytes = MAX_PAGES * page_bytes;
    int32_t end = spans[0].first_position + spans[0].n_rows;
    for (int32_t s = 1; s < steps[number].n_spans; s++)
        end = MAX(end, spans[s].first_position + spans[s].n_rows);

    void *nans = memset(mem_new(bytes, 1), 0xff, bytes);
    rope_args a = {
        .eps = 1e-6f, .cache = {rig_upload(r, nans, bytes), page_bytes}, .shape = r->shape};
    free(nans);
    a.unturned = r->variant == GATED ? (number % 3 == 1 ? 2 : dim * 3 / 8 * 2) : 0;
    a.rotations = random_input(r, NULL, BY_ALL, end, dim - a.unturned, 1.5f);
    a.q_norm = number % 2 ? NULL : random_input(r, "q_norm", BY_ALL, 1, dim, 3);
    a.k_norm = number % 2 ? NULL : random_input(r, "k_norm", BY_ALL, 1, dim, 3);
    int32_t window = steps[number].window;
    int32_t first =
        number == 0 ? 3 * PAGE_TOKENS : 0; /* what its window cannot reach is left out */
    for (; first < end; first += MAX_ROWS)
        store_rows(r, a, &(row_span){0, MIN(end - first, MAX_ROWS), first, 0}, 1, EARLIER_ROWS);
    a = store_rows(r, a, spans, steps[number].n_spans, number == 3 ? EXTREME_ROWS : OWN_ROWS);
    rig_describe(r, "%d heads of %d, %d decoding rows of %d, a window of %d", r->shape.heads, dim,
                 a.rows.n_decodes, a.rows.n_rows, window);
    record_array(r, (trial_array){.name = "the fault", .rows = a.rows.n_rows, .columns = 1},
                 a.faults);

    int32_t columns = r->shape.heads * dim;
    void *out = rig_blank(r, r->t->operand_bytes(a.rows.n_rows, columns));
    const float *gate = r->variant == GATED ? random_gates(r, a.rows.n_rows, columns) : NULL;
    r->t->attention(r->t, &(attention_args){a.rows, a.qkv, a.cache, window, out, r->shape, scale,
                                            .gate = gate});
    record_operand(r, out, a.rows.n_rows, columns);
}
