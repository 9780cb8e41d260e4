/* The entries that work a row at a time: norms, activations, scaling, pooling, RoPE and writing the
 * KV cache. */
#include "kernels_invariant/cpu/entries.h"
#include "kernels_invariant/cpu/simd_math.h"

enum { TASK_VALUES = 8192 }; /* in one task of an entry that takes each element by itself */

/* `centred` is a constant. */
INLINE void norm_row(bool centred, const norm_args a, int32_t row)
{
    const float *x = a.in + (size_t)(a.pick ? a.pick[row] : row) * (size_t)a.width;
    float mean = centred ? lane_sum(false, x, a.width, 0.0f) / (float)a.width : 0.0f;
    float factor = rms_factor(lane_sum(true, x, a.width, mean), a.width, a.eps);
    float rescale = a.rescale ? *a.rescale : 1.0f;
    float *plain = a.plain ? a.plain + (size_t)row * (size_t)a.width : NULL;
    for (int32_t i = 0; i < a.width; i += LANES) {
        int32_t left = a.width - i;
        vf y = (vload_some(x + i, left, mean) - mean) * factor * vload_some(a.weight + i, left, 0);
        if (centred)
            y += vload_some(a.bias + i, left, 0);
        if (a.out)
            vstore((float *)a.out + operand_index(a.n_rows, row, i), y);
        if (plain)
            vstore_some(plain + i, left,
                        a.accumulate ? (vload_some(plain + i, left, 0) + y) * rescale : y);
    }
}

static void norm_task(void *context, size_t index, int thread)
{
    (void)thread;
    const norm_args *a = ((const call *)context)->args;
    for (int32_t row = (int32_t)index * TASK_ROWS; row < task_end(index, a->n_rows); row++)
        if (a->bias)
            norm_row(true, *a, row);
        else
            norm_row(false, *a, row);
}

void cpu_norm(kernel_table *t, const norm_args *a)
{
    run_tasks(t, (size_t)CEIL_DIV(a->n_rows, TASK_ROWS), norm_task, a);
}

/* An operand has room up to its chunk's end, so both of these write whole vectors. */
static void activate_row(const activate_args a, int32_t row)
{
    for (int32_t i = 0; i < a.width; i += ABREAST * LANES) {
        const float *in = a.in + (size_t)row * (size_t)a.width + i;
        float *out = (float *)a.out + operand_index(a.n_rows, row, i);
        if (a.width - i < ABREAST * LANES) {
            memset(out, 0, sizeof(vf[ABREAST]));
            in = memcpy(out, in, (size_t)(a.width - i) * sizeof *in);
        }
        vf x[ABREAST];
        EACH_ABREAST (v, ABREAST)
            x[v] = vload(in + v * LANES);
        if (a.function == ACTIVATION_GELU)
            vgelu_each(x);
        EACH_ABREAST (v, ABREAST)
            vstore(out + v * LANES, a.function == ACTIVATION_TANH ? vtanh(x[v]) : x[v]);
    }
}

static void gate_row(const activate_args a, int32_t row)
{
    const float *gate = a.in + 2 * (size_t)row * (size_t)a.width, *up = gate + a.width;
    for (int32_t i = 0; i < a.width; i += LANES)
        vstore((float *)a.out + operand_index(a.n_rows, row, i),
               vgate_value(vsigmoid_gate, a.rule, vload_some(gate + i, a.width - i, 0),
                           vload_some(up + i, a.width - i, 0)));
}

static void activate_task(void *context, size_t index, int thread)
{
    (void)thread;
    const activate_args *a = ((const call *)context)->args;
    int32_t rows = CEIL_DIV(TASK_VALUES, a->width), first = (int32_t)index * rows;
    for (int32_t row = first; row < MIN(first + rows, a->n_rows); row++)
        if (a->function == ACTIVATION_GATE)
            gate_row(*a, row);
        else
            activate_row(*a, row);
}

void cpu_activate(kernel_table *t, const activate_args *a)
{
    run_tasks(t, (size_t)CEIL_DIV(a->n_rows, CEIL_DIV(TASK_VALUES, a->width)), activate_task, a);
}

static void pool_range(void *context, size_t index, int thread)
{
    (void)thread;
    const pool_args *a = ((const call *)context)->args;
    size_t width = (size_t)a->width, n = (size_t)a->ranges[index].n;
    const float *first = a->in + (size_t)a->ranges[index].first * width;
    for (int32_t i = 0; i < a->width; i += LANES) {
        vf sum = vload_some(first + i, a->width - i, 0);
        for (size_t row = 1; row < n; row++)
            sum += vload_some(first + row * width + i, a->width - i, 0);
        vstore_some(a->out + index * width + i, a->width - i, sum / (float)n);
    }
}

void cpu_pool(kernel_table *t, const pool_args *a)
{
    run_tasks(t, (size_t)a->n_ranges, pool_range, a);
}

/* Without a cap there is so little to do that a task takes more. */
static size_t scale_task_values(const scale_args *a)
{
    return a->cap != 0 ? TASK_VALUES : 8 * TASK_VALUES;
}

static void scale_task(void *context, size_t index, int thread)
{
    (void)thread;
    const scale_args a = *(const scale_args *)((const call *)context)->args;
    size_t first = index * scale_task_values(&a);
    int32_t n = (int32_t)MIN((size_t)a.n_rows * (size_t)a.width - first, scale_task_values(&a));
    for (int32_t i = 0; i < n; i += LANES) {
        float *out = a.out + first + i;
        vf y = vload_some(a.in + first + i, n - i, 0.0f) * a.gain;
        if (a.cap != 0)
            y = a.cap * vtanh(y / a.cap);
        vstore_some(out, n - i, a.accumulate ? vload_some(out, n - i, 0.0f) + y : y);
    }
}

void cpu_scale(kernel_table *t, const scale_args *a)
{
    size_t values = (size_t)a->n_rows * (size_t)a->width;
    run_tasks(t, CEIL_DIV(values, scale_task_values(a)), scale_task, a);
}

/* x = (x factor) weight, where a `weight` of NULL is all ones. */
INLINE void multiply_all(float *x, int32_t n, float factor, const float *weight)
{
    for (int32_t i = 0; i < n; i += LANES) {
        vf y = vload_some(x + i, n - i, 0) * factor;
        vstore_some(x + i, n - i, weight ? y * vload_some(weight + i, n - i, 0) : y);
    }
}

INLINE void norm_head(const rope_args *a, float *x, const float *weight)
{
    int32_t dim = a->shape.head_dim;
    multiply_all(x, dim, rms_factor(sum_of_squares(x, dim), dim, a->eps), weight);
}

static void rotate_head(const rope_args *a, float *x, const float *weight, const float *turn)
{
    int32_t half = (a->shape.head_dim - a->unturned) / 2;
    if (weight)
        norm_head(a, x, weight);
    for (int32_t i = 0; i < half; i += LANES) {
        int32_t left = half - i;
        vf low = vload_some(x + i, left, 0), high = vload_some(x + half + i, left, 0);
        vf cosine = vload_some(turn + i, left, 0), sine = vload_some(turn + half + i, left, 0);
        vstore_some(x + i, left, vfma(low, cosine, -(high * sine)));
        vstore_some(x + half + i, left, vfma(high, cosine, low * sine));
    }
}

/* Returns whether there was a NaN. */
static bool saturate_all(float *x, int32_t n, float limit)
{
    /* Seldom is there anything to do. Among magnitudes as integers, a NaN is the largest. */
    vi any_nan = {0}, largest = {0};
    int32_t i = 0;
    for (; i + LANES <= n; i += LANES)
        largest = vmax_int(largest, (vi)vload(x + i) & 0x7fffffff);
    for (i = vany(largest > (int32_t)f32_bits(limit)) ? 0 : i; i < n; i += LANES)
        vstore_some(x + i, n - i, vsaturate(vload_some(x + i, n - i, 0), limit, &any_nan));
    return vany(any_nan);
}

/* LANES values in the cache's type. */
INLINE void narrow(dtype type, vf x, uint16_t *to)
{
    if (type == DTYPE_F16) {
        vstore_f16(to, x);
        return;
    }
    vu rounded = (vu)vround_bf16(x) >> 16;
    for (int i = 0; i < LANES; i++)
        to[i] = (uint16_t)rounded[i];
}

/* `type` is a constant. */
INLINE void store_head(dtype type, const float *k, const float *v, int32_t dim, size_t offset,
                       uint16_t *cache)
{
    uint16_t *keys = cache + panel_index(type, offset / PANEL * (size_t)dim, offset % PANEL);
    uint16_t *values = cache + head_keys_size(dim), narrow_k[LANES], narrow_v[LANES];
    for (size_t d = 0; d < (size_t)dim; d += LANES) {
        int32_t left = dim - (int32_t)d;
        narrow(type, vload_some(k + d, left, 0), narrow_k);
        narrow(type, vload_some(v + d, left, 0), narrow_v);
        uint16_t *to = values + panel_index(type, d / PANEL * PAGE_TOKENS + offset, d % PANEL);
        if (type == DTYPE_F16) /* a panel has room for whole vectors */
            memcpy(to, narrow_v, sizeof narrow_v);
        FENCE; /* loads take the lanes apart faster than shuffles */
        UNROLL
        for (int32_t i = 0; i < LANES; i++) {
            if (i >= left)
                break;
            keys[(d + i) * PANEL] = narrow_k[i];
            if (type != DTYPE_F16)
                to[2 * i] = narrow_v[i];
        }
    }
}

static void rope_task(void *context, size_t index, int thread)
{
    (void)thread;
    const call *c = context;
    const rope_args *a = c->args;
    const profile *rules = c->table->base.profile;
    const head_shape *shape = &a->shape;
    int32_t dim = shape->head_dim, width = (shape->heads + 2 * shape->kv_heads) * dim;
    int32_t first = (int32_t)index * TASK_ROWS, end = task_end(index, a->rows.n_rows);
    for (int32_t row = first; row < end; row++) {
        float *q = a->qkv + (size_t)row * (size_t)width;
        size_t turn = (size_t)a->rows.positions[row] * (size_t)(dim - a->unturned);
        for (int32_t head = 0; head < shape->heads + shape->kv_heads; head++)
            rotate_head(a, q + head * dim, head < shape->heads ? a->q_norm : a->k_norm,
                        a->rotations + turn);
        if (a->query_gains)
            multiply_all(q, shape->heads * dim, a->query_gains[a->rows.positions[row]], NULL);
        for (int32_t head = 1; a->v_norm && head <= shape->kv_heads; head++)
            norm_head(a, q + width - head * dim, NULL);
        if (saturate_all(q, width, rules->limit))
            a->faults[row] = 1;
    }
    /* Head by head, since neighbouring rows' keys share their cache lines. */
    for (int32_t head = 0; head < shape->kv_heads; head++)
        for (int32_t row = first; row < end; row++) {
            const float *k = a->qkv + (size_t)row * (size_t)width + (shape->heads + head) * dim;
            const float *v = k + shape->kv_heads * dim;
            size_t offset = (size_t)a->rows.slots[row] % PAGE_TOKENS;
            uint16_t *cache = head_cache(a->cache, a->rows.slots[row] / PAGE_TOKENS, head, dim);
            if (rules->cache_type == DTYPE_F16)
                store_head(DTYPE_F16, k, v, dim, offset, cache);
            else
                store_head(DTYPE_BF16, k, v, dim, offset, cache);
        }
}

void cpu_rope_store_kv(kernel_table *t, const rope_args *a)
{
    run_tasks(t, (size_t)CEIL_DIV(a->rows.n_rows, TASK_ROWS), rope_task, a);
}
