/* Gated DeltaNet, in two rounds of tasks: the convolution and the rates, by positions; and then the
 * recurrence, by heads.
 *
 * A cell has each head's state as strips of STRIP columns, and then the inputs of its last
 * positions, in a ring. Columns do not meet, so a strip stays in L1 through all of a run. Its rows
 * lie lane after lane, which is the order that a dot product reads them in. */
#include "base/device/region.h"
#include "kernels_invariant/cpu/entries.h"

enum { STRIP = 32, STRIP_VECTORS = STRIP / LANES };

static int32_t ring_size(const kernel_table *t)
{
    return DELTA_HISTORY + t->limits.lag;
}

size_t cpu_delta_cell_bytes(const kernel_table *t, delta_shape shape)
{
    size_t ring = (size_t)ring_size(t) * (size_t)delta_inputs(shape);
    return ROUND_UP((delta_state_values(shape) + ring) * sizeof(float), 256);
}

/* A position that a run takes its state through. */
typedef struct {
    const cell_run *run;
    int32_t position;
} place;

typedef struct {
    const kernel_table *table;
    const delta_args *args;
    int32_t n_places;
    place *places;
    int32_t *first_places; /* of each run */
    float *prepared;       /* for each place: q, k and v; the decays; the strengths */
} work;

static size_t prepared_stride(delta_shape s)
{
    return (size_t)ROUND_UP(delta_inputs(s), 32) + 16; /* an odd count of cache lines */
}

static work lay_out(const kernel_table *t, delta_shape s, region *memory)
{
    size_t runs = (size_t)t->limits.max_spans;
    size_t places = (size_t)t->limits.max_rows + runs * (size_t)t->limits.lag;
    work w = {.table = t};
    w.places = region_take(memory, places, sizeof *w.places);
    w.first_places = region_take(memory, runs, sizeof *w.first_places);
    w.prepared = region_take(memory, places * prepared_stride(s), sizeof *w.prepared);
    return w;
}

size_t cpu_delta_work_bytes(const kernel_table *t, delta_shape shape)
{
    region memory = {0};
    lay_out(t, shape, &memory);
    return memory.used;
}

static int32_t end_of(const cell_run *run)
{
    return run->first_position + run->n_rows;
}

static bool is_row(place at)
{
    return at.position >= at.run->first_position;
}

static int32_t row_of(place at)
{
    return at.run->first_row + at.position - at.run->first_position;
}

static float *cell_of(const delta_args *a, const cell_run *run)
{
    return (float *)((char *)a->cells.base + (size_t)run->cell * a->cells.stride);
}

static float *in_ring(const work *w, place at)
{
    delta_shape s = w->args->shape;
    return cell_of(w->args, at.run) + delta_state_values(s) +
           (size_t)(at.position % ring_size(w->table)) * (size_t)delta_inputs(s);
}

/* In a row, z follows. */
static const float *u_of(const work *w, place at)
{
    delta_shape s = w->args->shape;
    if (!is_row(at))
        return in_ring(w, at);
    return w->args->in + (size_t)row_of(at) * (size_t)(delta_channels(s) + delta_values(s));
}

static const float *rates_of(const work *w, place at)
{
    delta_shape s = w->args->shape;
    if (!is_row(at))
        return in_ring(w, at) + delta_channels(s);
    return w->args->rates + (size_t)row_of(at) * 2 * (size_t)s.value_heads;
}

/* ---- Preparing ---- */

/* Both return whether they met a NaN. */
static bool convolve(const work *w, place at, float *y)
{
    int32_t channels = delta_channels(w->args->shape), absent = MAX(DELTA_HISTORY - at.position, 0);
    float limit = w->table->profile->limit;
    const float *u[DELTA_TAPS] = {0}, *taps = w->args->taps;
    for (int32_t j = absent; j < DELTA_TAPS; j++)
        u[j] = u_of(w, (place){at.run, at.position - DELTA_HISTORY + j});
    vi any_nan = {0}, earlier_nan = {0};
    for (int32_t i = 0; i < channels; i += LANES) {
        vf c = {0};
        UNROLL
        for (int32_t j = 0; j < DELTA_TAPS; j++) {
            vf x = u[j] ? vload(u[j] + i) : vsplat(0.0f);
            x = vsaturate(x, limit, j == DELTA_HISTORY ? &any_nan : &earlier_nan);
            c = vfma(vload(taps + j * channels + i), x, c);
        }
        vstore(y + i, vsaturate(vsigmoid_gate(c, c), limit, &any_nan));
    }
    return vany(any_nan);
}

static bool find_rates(const work *w, place at, float *out)
{
    const delta_args *a = w->args;
    const float *rates = rates_of(w, at);
    float limit = w->table->profile->limit;
    bool any_nan = false;
    for (int32_t head = 0, heads = a->shape.value_heads; head < heads; head++) {
        float step = rates[head] + a->step_bias[head], b = rates[heads + head];
        any_nan |= isnan(step) || isnan(b);
        out[head] = delta_decay(a->log_decay[head], saturate_to(step, limit));
        out[heads + head] = sigmoid_gate(saturate_to(b, limit), 1.0f);
    }
    return any_nan;
}

static void to_unit_length(delta_shape s, float *y)
{
    for (int32_t head = 0; head < 2 * s.key_heads; head++, y += s.key_dim) {
        float factor = unit_factor(sum_of_squares(y, s.key_dim));
        float last = head < s.key_heads ? query_factor(s.key_dim) : 1.0f;
        for (int32_t i = 0; i < s.key_dim; i += LANES)
            vstore(y + i, vload(y + i) * factor * last);
    }
}

static void prepare_task(void *context, size_t index, int thread)
{
    (void)thread;
    const work *w = context;
    delta_shape s = w->args->shape;
    place at = w->places[index];
    float *y = w->prepared + index * prepared_stride(s);
    bool any_nan = convolve(w, at, y);
    any_nan |= find_rates(w, at, y + delta_channels(s));
    to_unit_length(s, y);
    if (any_nan && is_row(at))
        w->args->faults[row_of(at)] = 1;
}

/* ---- The recurrence ---- */

typedef struct {
    const float *q, *k, *v;
    float decay, strength;
} token;

INLINE void add_lanes(vf lanes[DELTA_LANES][STRIP_VECTORS], vf *sums)
{
    UNROLL
    for (int c = 0; c < STRIP_VECTORS; c++)
        sums[c] = ((lanes[0][c] + lanes[4][c]) + (lanes[2][c] + lanes[6][c])) +
                  ((lanes[1][c] + lanes[5][c]) + (lanes[3][c] + lanes[7][c]));
}

/* Takes a strip through one token, from `from` into `to`, which may be the same. */
static void advance_strip(const token *t, int32_t key_dim, const float *from, float *to, vf *o)
{
    enum { AHEAD = 32 * STRIP }; /* in decoding, the state comes from memory */
    vf lanes[DELTA_LANES][STRIP_VECTORS], d[STRIP_VECTORS], decay = vsplat(t->decay);
    const float *q = t->q, *k = t->k;
    float *row = to;
    for (int lane = 0; lane < DELTA_LANES; lane++) {
        vf sums[STRIP_VECTORS] = {0};
        for (int32_t i = lane; i < key_dim; i += DELTA_LANES, from += STRIP, row += STRIP) {
            __builtin_prefetch((const void *)((uintptr_t)from + AHEAD * sizeof *from));
            __builtin_prefetch((const void *)((uintptr_t)from + AHEAD * sizeof *from + 64));
            vf key = vsplat(k[i]);
            UNROLL
            for (int c = 0; c < STRIP_VECTORS; c++) {
                vf value = vload(from + c * LANES) * decay;
                vstore(row + c * LANES, value);
                sums[c] = vfma(key, value, sums[c]);
            }
        }
        UNROLL
        for (int c = 0; c < STRIP_VECTORS; c++)
            lanes[lane][c] = sums[c];
    }
    add_lanes(lanes, d);
    UNROLL
    for (int c = 0; c < STRIP_VECTORS; c++)
        d[c] = (vload(t->v + c * LANES) - d[c]) * t->strength;
    row = to;
    for (int lane = 0; lane < DELTA_LANES; lane++) {
        vf sums[STRIP_VECTORS] = {0};
        for (int32_t i = lane; i < key_dim; i += DELTA_LANES, row += STRIP) {
            vf key = vsplat(k[i]), query = vsplat(q[i]);
            UNROLL
            for (int c = 0; c < STRIP_VECTORS; c++) {
                vf value = vfma(key, d[c], vload(row + c * LANES));
                vstore(row + c * LANES, value);
                sums[c] = vfma(query, value, sums[c]);
            }
        }
        UNROLL
        for (int c = 0; c < STRIP_VECTORS; c++)
            lanes[lane][c] = sums[c];
    }
    add_lanes(lanes, o);
}

static float *out_at(const delta_args *a, place at, int32_t column)
{
    return (float *)a->out + operand_index(a->n_rows, row_of(at), column);
}

/* Leaves o in the output's place. Past `to`, the state moves out of the cell. */
static void run_strip(const work *w, size_t number, int32_t column)
{
    const delta_args *a = w->args;
    const cell_run *run = &a->runs[number];
    delta_shape s = a->shape;
    int32_t head = column / s.value_dim, key = head / (s.value_heads / s.key_heads) * s.key_dim;
    size_t stride = prepared_stride(s);
    _Alignas(64) float loose[MAX_DELTA_DIM * STRIP];
    float *kept = cell_of(a, run) + (size_t)column * (size_t)s.key_dim;
    const float *y = w->prepared + (size_t)w->first_places[number] * stride;
    const float *from = run->from ? kept : memset(loose, 0, sizeof loose);
    for (place at = {run, run->from}; at.position < end_of(run); at.position++, y += stride) {
        const float *rates = y + delta_channels(s) + head;
        token t = {y + key, y + delta_keys(s) + key, y + 2 * delta_keys(s) + column, rates[0],
                   rates[s.value_heads]};
        for (int32_t i = 0; at.position + 1 < end_of(run) && i < s.key_dim; i += 16) {
            __builtin_prefetch(t.q + stride + i);
            __builtin_prefetch(t.k + stride + i);
            __builtin_prefetch(i < STRIP ? t.v + stride + i
                                         : rates + stride + i / 16 % 2 * s.value_heads);
        }
        float *to = at.position < run->to ? kept : loose;
        vf o[STRIP_VECTORS];
        advance_strip(&t, s.key_dim, from, to, o);
        from = to;
        if (is_row(at))
            memcpy(out_at(a, at, column), o, sizeof o);
    }
}

/* A head lies within one chunk of the operand. */
static void norm_and_gate(const work *w, place at, int32_t column)
{
    const delta_args *a = w->args;
    int32_t dim = a->shape.value_dim;
    const float *z = u_of(w, at) + delta_channels(a->shape) + column;
    float *o = out_at(a, at, column), factor = rms_factor(sum_of_squares(o, dim), dim, a->eps);
    for (int32_t j = 0; j < dim; j += LANES)
        vstore(o + j, vsilu_gate(vload(z + j), vload(o + j) * factor * vload(a->norm + j)));
}

static void fill_ring(const work *w, const cell_run *run)
{
    delta_shape s = w->args->shape;
    place at = {run, MAX(run->first_position, run->to - DELTA_HISTORY)};
    for (; at.position < end_of(run); at.position++) {
        float *to = memcpy(in_ring(w, at), u_of(w, at), (size_t)delta_channels(s) * sizeof *to);
        memcpy(to + delta_channels(s), rates_of(w, at), 2 * (size_t)s.value_heads * sizeof *to);
    }
}

/* Only the first round reads the ring. */
static void head_task(void *context, size_t index, int thread)
{
    (void)thread;
    const work *w = context;
    delta_shape s = w->args->shape;
    size_t number = index / (size_t)s.value_heads;
    const cell_run *run = &w->args->runs[number];
    int32_t column = (int32_t)(index % (size_t)s.value_heads) * s.value_dim;
    if (!run->n_rows)
        return;
    if (!column)
        fill_ring(w, run);
    for (int32_t j = 0; j < s.value_dim; j += STRIP)
        run_strip(w, number, column + j);
    for (place at = {run, run->first_position}; at.position < end_of(run); at.position++)
        norm_and_gate(w, at, column);
}

void cpu_delta_net(kernel_table *t, const delta_args *a)
{
    work w = lay_out(t, a->shape, &(region){.base = a->work});
    w.args = a;
    for (int32_t i = 0; i < a->n_runs; i++) {
        const cell_run *run = &a->runs[i];
        w.first_places[i] = w.n_places;
        for (int32_t position = run->from; run->n_rows && position < end_of(run); position++)
            w.places[w.n_places++] = (place){run, position};
    }
    pool_run(t->device->threads, (size_t)w.n_places, prepare_task, &w);
    pool_run(t->device->threads, (size_t)a->n_runs * (size_t)a->shape.value_heads, head_task, &w);
}
