/* Trials of rope_store_kv and attention. */
#include "engine/forward/trials/rig.h"
#include "kernels_invariant/math/layer.h"

typedef enum { EARLIER_ROWS, OWN_ROWS, EXTREME_ROWS } row_kind;

/* Writes the spans' keys and values. Spans with the same `first_page` share their pages. */
static rope_args store_rows(trial_rig *r, rope_args a, const row_span *spans, int32_t n_spans,
                            row_kind kind)
{
    int32_t positions[MAX_ROWS], slots[MAX_ROWS], pages[MAX_PAGES], n = 0, n_decodes = 0;
    for (int32_t i = 0; i < MAX_PAGES; i++)
        pages[i] = i * 3 % MAX_PAGES;
    for (int32_t s = 0; s < n_spans; s++) {
        n_decodes += n_decodes == s && spans[s].n_rows == 1;
        for (int32_t i = 0; i < spans[s].n_rows; i++, n++) {
            positions[n] = spans[s].first_position + i;
            int32_t page = pages[spans[s].first_page + positions[n] / PAGE_TOKENS];
            slots[n] = page * PAGE_TOKENS + positions[n] % PAGE_TOKENS;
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

static kv_layer cache_of_nans(trial_rig *r, head_shape shape)
{
    size_t page_bytes = r->t->kv_layer_bytes(r->t, shape), bytes = MAX_PAGES * page_bytes;
    void *nans = memset(mem_new(bytes, 1), 0xff, bytes);
    kv_layer cache = {rig_upload(r, nans, bytes), page_bytes};
    free(nans);
    return cache;
}

static const float *random_gates(trial_rig *r, int32_t rows, int32_t columns)
{
    static const float extremes[] = {NAN, -70, 70, -INFINITY, -0.0f};
    size_t n = (size_t)rows * (size_t)columns;
    float *gates = memcpy(rig_floats(r, n, 8), extremes, sizeof extremes);
    rig_input(r, "the gate", BY_ROW, gates, rows, columns);
    return rig_give(r, gates, n);
}

static const float *random_sinks(trial_rig *r, bool extreme)
{
    static const float extremes[] = {100, NAN, -INFINITY, INFINITY};
    size_t n = (size_t)r->shape.heads;
    float *sinks = rig_floats(r, n, 16);
    for (size_t i = 0; i < n; i++)
        sinks[i] = extreme && i < MIN(n - 1, COUNT_OF(extremes)) ? extremes[i] : sinks[i] + 4;
    rig_input(r, "the sinks", BY_ALL, sinks, 1, r->shape.heads);
    return rig_give(r, sinks, n);
}

/* The start of the first page that any of the spans sees. */
static int32_t first_needed(const row_span *spans, int32_t n_spans, int32_t window)
{
    int32_t first = INT32_MAX;
    for (int32_t s = 0; s < n_spans; s++)
        first = MIN(first, first_key(spans[s].first_position, window));
    return first - first % PAGE_TOKENS;
}

void try_attention(trial_rig *r, int number)
{
    /* The last meets saturated queries and keys. */
    static const double scales[] = {0.013, MIN_ATTENTION_SCALE, 0.3, MAX_ATTENTION_SCALE};
    bool sinks = r->variant == SINKS, gains = r->variant == HEAD_GAINS;
    double scale = r->variant == GIVEN_SCALE             ? scales[number]
                   : (sinks || gains) && number % 3 == 1 ? 0.05
                                                         : 0;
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
    int32_t end = spans[0].first_position + spans[0].n_rows;
    for (int32_t s = 1; s < steps[number].n_spans; s++)
        end = MAX(end, spans[s].first_position + spans[s].n_rows);

    rope_args a = {.eps = 1e-6f, .cache = cache_of_nans(r, r->shape), .shape = r->shape};
    a.unturned = r->variant == GATED ? (number % 3 == 1 ? 2 : dim * 3 / 8 * 2) : 0;
    a.rotations = random_input(r, NULL, BY_ALL, end, dim - a.unturned, 1.5f);
    a.q_norm = number % 2 ? NULL : random_input(r, "q_norm", BY_ALL, 1, dim, 3);
    a.k_norm = number % 2 ? NULL : random_input(r, "k_norm", BY_ALL, 1, dim, 3);
    int32_t window = steps[number].window;
    a.v_norm = gains && number != 2;
    a.query_gains = gains && number != 4 ? random_input(r, NULL, BY_ALL, end, 1, 2) : NULL;
    /* Pages that no window reaches keep their NaNs, as freed ones may. */
    int32_t first =
        number == 0 || sinks || gains ? first_needed(spans, steps[number].n_spans, window) : 0;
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
                                            .gate = gate,
                                            .sinks = sinks ? random_sinks(r, number == 3) : NULL});
    record_operand(r, out, a.rows.n_rows, columns);
}

void try_attention_both_ways(trial_rig *r, int number)
{
    /* Every query meets every key, so the reference has time for long spans only with one head. */
    static const struct {
        int32_t lengths[MAX_SPANS];
        bool one_head, turned, extreme;
    } steps[] = {
        {{1, 12, 1, 3}, .one_head = false},
        {{67}, .one_head = true},
        {{1, 1, 8, 9, 16, 17, 32, 33}, .turned = true},
        {{5, 66}, .extreme = true},
        {{259, 2}, .one_head = true},
        {{1}, .one_head = false},
        {{64, 48, 129}, .one_head = true},
    };
    row_span spans[MAX_SPANS];
    int32_t n = 0, dim = r->shape.head_dim;
    for (int32_t row = 0, page = 0; n < MAX_SPANS && steps[number].lengths[n]; n++) {
        spans[n] = (row_span){row, steps[number].lengths[n], 0, page};
        row += spans[n].n_rows;
        page += CEIL_DIV(spans[n].n_rows, PAGE_TOKENS);
    }
    rope_args a = {.shape = steps[number].one_head ? (head_shape){1, 1, dim} : r->shape,
                   .unturned = steps[number].turned ? 0 : dim};
    a.cache = cache_of_nans(r, a.shape);
    a.rotations = random_input(r, NULL, BY_ALL, steps[number].turned ? PAGE_TOKENS : 1, dim, 1.5f);
    a = store_rows(r, a, spans, n, steps[number].extreme ? EXTREME_ROWS : OWN_ROWS);
    rig_describe(r, "%d heads of %d, %d rows in %d spans", a.shape.heads, dim, a.rows.n_rows, n);
    record_array(r, (trial_array){.name = "the fault", .rows = a.rows.n_rows, .columns = 1},
                 a.faults);

    int32_t columns = a.shape.heads * dim;
    void *out = rig_blank(r, r->t->operand_bytes(a.rows.n_rows, columns));
    r->t->attention(r->t, &(attention_args){a.rows, a.qkv, a.cache, .out = out, .shape = a.shape,
                                            .both_ways = true});
    record_operand(r, out, a.rows.n_rows, columns);
}
