/* Gated DeltaNet. A cell has the state, [value head][key_dim][value_dim], and then the inputs of
 * its last positions, in a ring. */
#include "kernels_invariant/reference/entries.h"

static int32_t ring_size(const kernel_table *t)
{
    return DELTA_HISTORY + t->limits.lag;
}

size_t reference_delta_cell_bytes(const kernel_table *t, delta_shape shape)
{
    size_t ring = (size_t)ring_size(t) * (size_t)delta_inputs(shape);
    return ROUND_UP((delta_state_values(shape) + ring) * sizeof(float), 256);
}

/* A running state, and y. */
size_t reference_delta_work_bytes(const kernel_table *t, delta_shape shape)
{
    (void)t;
    return (delta_state_values(shape) + (size_t)delta_channels(shape)) * sizeof(float);
}

typedef struct {
    const kernel_table *table;
    const delta_args *args;
    const cell_run *run;
    float *cell;
    int32_t position;
} place;

/* Negative for a position before the run's rows. */
static int32_t offset_of(const place *at)
{
    return at->position - at->run->first_position;
}

static size_t row_of(const place *at)
{
    return (size_t)at->run->first_row + (size_t)offset_of(at);
}

static float *in_ring(const place *at)
{
    delta_shape s = at->args->shape;
    return at->cell + delta_state_values(s) +
           (size_t)(at->position % ring_size(at->table)) * (size_t)delta_inputs(s);
}

/* Input i, among u, a and b, from `back` positions earlier. */
static float input(place at, int32_t back, int32_t i)
{
    const delta_args *a = at.args;
    int32_t channels = delta_channels(a->shape);
    at.position -= back;
    if (at.position < 0)
        return 0.0f;
    if (offset_of(&at) < 0)
        return in_ring(&at)[i];
    if (i < channels)
        return a->in[row_of(&at) * (size_t)(channels + delta_values(a->shape)) + i];
    return a->rates[row_of(&at) * 2 * a->shape.value_heads + (i - channels)];
}

static float checked(const place *at, float x)
{
    if (isnan(x) && offset_of(at) >= 0)
        at->args->faults[row_of(at)] = 1;
    return saturate_to(x, at->table->profile->limit);
}

static void convolve(const place *at, float *y)
{
    int32_t channels = delta_channels(at->args->shape);
    for (int32_t i = 0; i < channels; i++) {
        float c = 0.0f;
        for (int32_t j = 0; j < DELTA_TAPS; j++) {
            float u = input(*at, DELTA_HISTORY - j, i);
            u = j == DELTA_HISTORY ? checked(at, u) : saturate_to(u, at->table->profile->limit);
            c = fmaf(at->args->taps[j * channels + i], u, c);
        }
        y[i] = checked(at, sigmoid_gate(c, c));
    }
}

static void to_unit_length(delta_shape s, float *y)
{
    for (int32_t head = 0; head < 2 * s.key_heads; head++, y += s.key_dim) {
        float factor = unit_factor(reference_sum_of_squares(y, s.key_dim));
        for (int32_t i = 0; i < s.key_dim; i++)
            y[i] = head < s.key_heads ? y[i] * factor * query_factor(s.key_dim) : y[i] * factor;
    }
}

static float dot(delta_shape s, const float *x, const float *column)
{
    float lanes[DELTA_LANES] = {0};
    for (int32_t i = 0; i < s.key_dim; i++)
        lanes[i % DELTA_LANES] = fmaf(x[i], column[i * s.value_dim], lanes[i % DELTA_LANES]);
    return reference_tree(lanes, DELTA_LANES);
}

static void advance_head(const place *at, int32_t head, const float *y, float *state)
{
    const delta_args *a = at->args;
    delta_shape s = a->shape;
    int32_t channels = delta_channels(s), first = head * s.value_dim;
    const float *q = y + head / (s.value_heads / s.key_heads) * s.key_dim;
    const float *k = q + delta_keys(s), *v = y + 2 * delta_keys(s) + first;
    float step = checked(at, input(*at, 0, channels + head) + a->step_bias[head]);
    float alpha = delta_decay(a->log_decay[head], step);
    float beta = sigmoid_gate(checked(at, input(*at, 0, channels + s.value_heads + head)), 1.0f);

    float o[MAX_DELTA_DIM] = {0};
    for (int32_t j = 0; j < s.value_dim; j++) {
        float *column = state + (size_t)first * s.key_dim + j;
        for (int32_t i = 0; i < s.key_dim; i++)
            column[i * s.value_dim] *= alpha;
        float d = (v[j] - dot(s, k, column)) * beta;
        for (int32_t i = 0; i < s.key_dim; i++)
            column[i * s.value_dim] = fmaf(k[i], d, column[i * s.value_dim]);
        o[j] = dot(s, q, column);
    }
    if (offset_of(at) < 0)
        return;
    const float *z = a->in + row_of(at) * (size_t)(channels + delta_values(s)) + channels + first;
    float *out = (float *)a->out + row_of(at) * (size_t)delta_values(s) + first;
    reference_rms_norm(o, a->norm, s.value_dim, a->eps, o);
    for (int32_t j = 0; j < s.value_dim; j++)
        out[j] = silu_gate(z[j], o[j]);
}

static void run_sequence(const kernel_table *t, const delta_args *a, const cell_run *run)
{
    delta_shape s = a->shape;
    place at = {t, a, run,
                .cell = (float *)((char *)a->cells.base + (size_t)run->cell * a->cells.stride)};
    float *state = a->work, *y = state + delta_state_values(s);
    size_t bytes = delta_state_values(s) * sizeof *state;
    int32_t end = run->first_position + run->n_rows;
    if (run->from)
        memcpy(state, at.cell, bytes);
    else
        memset(state, 0, bytes);
    for (at.position = run->from; at.position < end; at.position++) {
        convolve(&at, y);
        to_unit_length(s, y);
        for (int32_t head = 0; head < s.value_heads; head++)
            advance_head(&at, head, y, state);
        if (at.position + 1 == run->to)
            memcpy(at.cell, state, bytes);
    }
    for (at.position = MAX(run->first_position, run->to - DELTA_HISTORY); at.position < end;
         at.position++)
        for (int32_t i = 0; i < delta_inputs(s); i++)
            in_ring(&at)[i] = input(at, 0, i);
}

void reference_delta_net(kernel_table *t, const delta_args *a)
{
    for (const cell_run *run = a->runs; run < a->runs + a->n_runs; run++)
        if (run->n_rows)
            run_sequence(t, a, run);
}
