/* Routing, the experts, and their weighted sum. Each expert's rows are gathered into an operand,
 * and the threads then share all the experts' matmuls as one round of tasks. */
#include "base/device/region.h"
#include "kernels_invariant/cpu/matrix.h"

/* ---- Routing ---- */

static void choose(experts_shape s, const float *logits, bool *chosen)
{
    int32_t best[MAX_CHOSEN_EXPERTS + 1], n = 0; /* in order, with ties to the lower id */
    for (int32_t e = 0; e < s.count; e++) {
        int32_t place = n;
        for (; place && logits[e] > logits[best[place - 1]]; place--)
            best[place] = best[place - 1];
        best[place] = e;
        n += n < s.chosen;
    }
    while (n)
        chosen[best[--n]] = true;
}

static void route_row(const route_args *a, const float *raw, float limit, expert_route *out)
{
    experts_shape s = a->shape;
    float logits[MAX_EXPERTS + LANES] = {0}, peak = -INFINITY, sum = 0.0f;
    vi any_nan = {0};
    for (int32_t e = 0, n = s.count + s.shared; e < n; e += LANES)
        vstore(logits + e, vsaturate(vload_some(raw + e, n - e, 0), limit, &any_nan));
    for (int32_t e = 0; e < s.count; e++)
        peak = MAX(peak, logits[e]);
    bool chosen[MAX_EXPERTS] = {false};
    choose(s, logits, chosen);
    for (int32_t e = 0, n = 0; e < s.count; e++) {
        if (a->renormalise && !chosen[e])
            continue;
        float weight = exp_f32(logits[e] - peak);
        sum += weight;
        if (chosen[e])
            out[n++] = (expert_route){e, weight};
    }
    for (int32_t j = 0; j < s.chosen; j++) {
        float gain = a->gains ? a->gains[out[j].expert] : 1.0f;
        out[j].weight = vany(any_nan) ? NAN : out[j].weight / sum * gain;
    }
    if (s.shared)
        out[s.chosen] =
            (expert_route){s.count, vany(any_nan) ? NAN : sigmoid_gate(logits[s.count], 1.0f)};
}

static void route_task(void *context, size_t index, int thread)
{
    (void)thread;
    const call *c = context;
    const route_args *a = c->args;
    for (size_t row = index * TASK_ROWS; row < (size_t)task_end(index, a->n_rows); row++)
        route_row(a, a->logits + row * (size_t)(a->shape.count + a->shape.shared),
                  c->table->base.profile->limit,
                  a->routes + row * (size_t)routes_per_row(a->shape));
}

void cpu_route(kernel_table *t, const route_args *a)
{
    run_tasks(t, (size_t)CEIL_DIV(a->n_rows, TASK_ROWS), route_task, a);
}

/* ---- The experts ---- */

/* An expert that has rows. A pair is a row with one of its routes: row x chosen + j. */
typedef struct {
    int32_t expert, n_rows;
    const int32_t *pairs;
    float *wide;   /* its inputs, as an operand; and later its results */
    float *narrow; /* its gated values, as an operand */

    /* Of the matmul under way. */
    matrix weights;
    matmul_args args;
    matmul_cut cut;
    size_t first_task;
} group;

typedef struct {
    const experts_args *args;
    int32_t n_groups;
    group *groups;
    int32_t *pairs; /* by expert */
    float *wide, *narrow;
} work;

static size_t padded(int32_t columns)
{
    return (size_t)ROUND_UP(columns, PRODUCT_CHUNK);
}

static work lay_out(const kernel_table *t, experts_shape s, region *memory)
{
    size_t pairs = (size_t)t->limits.max_rows * (size_t)s.chosen;
    work w = {0};
    w.groups = region_take(memory, (size_t)s.count, sizeof *w.groups);
    w.pairs = region_take(memory, pairs, sizeof *w.pairs);
    w.wide = region_take(memory, pairs * padded(s.hidden), sizeof(float));
    w.narrow = region_take(memory, pairs * padded(s.width), sizeof(float));
    return w;
}

size_t cpu_experts_work_bytes(const kernel_table *t, experts_shape shape)
{
    region memory = {0};
    lay_out(t, shape, &memory);
    return memory.used;
}

/* Among those that the call holds; or -1. */
static int32_t expert_of(const experts_args *a, int32_t row, int32_t j)
{
    int32_t e = a->routes[row * routes_per_row(a->shape) + j].expert - a->first_expert;
    return e >= 0 && e < a->down->count ? e : -1;
}

static void sort_pairs(work *w)
{
    const experts_args *a = w->args;
    int32_t places[1 + MAX_EXPERTS] = {0}, *next = places + 1, chosen = a->shape.chosen;
    for (int32_t row = 0; row < a->n_rows; row++)
        for (int32_t j = 0; j < chosen; j++)
            next[expert_of(a, row, j)]++;
    for (int32_t e = 0, first = 0; e < a->down->count; e++) {
        int32_t n = next[e];
        if (n)
            w->groups[w->n_groups++] =
                (group){e, n, w->pairs + first, w->wide + (size_t)first * padded(a->shape.hidden),
                        .narrow = w->narrow + (size_t)first * padded(a->shape.width)};
        next[e] = first;
        first += n;
    }
    for (int32_t row = 0; row < a->n_rows; row++)
        for (int32_t j = 0; j < chosen; j++)
            if (expert_of(a, row, j) >= 0)
                w->pairs[next[expert_of(a, row, j)]++] = row * chosen + j;
}

static void gather_task(void *context, size_t index, int thread)
{
    (void)thread;
    const work *w = context;
    const experts_args *a = w->args;
    const group *g = &w->groups[index];
    for (int32_t k = 0; k < a->shape.hidden; k += PRODUCT_CHUNK)
        for (int32_t i = 0; i < g->n_rows; i++)
            memcpy(g->wide + operand_index(g->n_rows, i, k),
                   (const float *)a->in +
                       operand_index(a->n_rows, g->pairs[i] / a->shape.chosen, k),
                   PRODUCT_CHUNK * sizeof(float));
}

/* What a task has just computed is still in L1. */
static void scatter(const experts_args *a, const group *g, strip s)
{
    size_t hidden = (size_t)a->shape.hidden, first = (size_t)s.first_panel * PANEL;
    size_t n = MIN((size_t)s.end_panel * PANEL, hidden) - first;
    for (size_t i = (size_t)s.first_row; i < (size_t)s.first_row + (size_t)s.rows; i++)
        memcpy(a->results + (size_t)g->pairs[i] * hidden + first, g->wide + i * hidden + first,
               n * sizeof(float));
}

static void multiply_task(void *context, size_t index, int thread)
{
    const work *w = context;
    group *g = w->groups;
    for (int32_t n = w->n_groups; n > 1; n -= n / 2)
        g += g[n / 2].first_task <= index ? n / 2 : 0;
    cpu_matmul_task(&g->cut, index - g->first_task, thread);
    if (!g->weights.gated)
        scatter(w->args, g, strip_of(&g->cut, index - g->first_task));
}

static void multiply(kernel_table *t, work *w, const matrix *m)
{
    size_t n_tasks = 0;
    for (group *g = w->groups; g < w->groups + w->n_groups; g++) {
        g->weights = matrix_member(m, g->expert);
        g->args = (matmul_args){&g->weights, g->n_rows, m->gated ? g->wide : g->narrow,
                                m->gated ? g->narrow : g->wide, false};
        g->cut = cut_matmul(t, &g->args);
        g->first_task = n_tasks;
        n_tasks += g->cut.n_tasks;
    }
    pool_run(t->device->threads, n_tasks, multiply_task, w);
}

void cpu_experts(kernel_table *t, const experts_args *a)
{
    work w = lay_out(t, a->shape, &(region){.base = a->work});
    w.args = a;
    sort_pairs(&w);
    pool_run(t->device->threads, (size_t)w.n_groups, gather_task, &w);
    multiply(t, &w, a->gate_up);
    multiply(t, &w, a->down);
}

/* ---- Their sum ---- */

static void mix_task(void *context, size_t index, int thread)
{
    (void)thread;
    const mix_args *a = ((const call *)context)->args;
    int32_t hidden = a->shape.hidden, chosen = a->shape.chosen;
    for (size_t row = index * TASK_ROWS; row < (size_t)task_end(index, a->n_rows); row++) {
        const expert_route *routes = a->routes + row * (size_t)routes_per_row(a->shape);
        size_t first = row * (size_t)hidden;
        for (int32_t i = 0; i < hidden; i += LANES) {
            vf y = {0};
            for (int32_t j = 0; j < routes_per_row(a->shape); j++) {
                const float *from =
                    j < chosen ? a->results + first * chosen + j * hidden : a->shared + first;
                y = vfma(vsplat(routes[j].weight), vload_some(from + i, hidden - i, 0), y);
            }
            float *out = a->out + first + i;
            vstore_some(out, hidden - i, a->accumulate ? vload_some(out, hidden - i, 0) + y : y);
        }
    }
}

void cpu_mix(kernel_table *t, const mix_args *a)
{
    run_tasks(t, (size_t)CEIL_DIV(a->n_rows, TASK_ROWS), mix_task, a);
}
