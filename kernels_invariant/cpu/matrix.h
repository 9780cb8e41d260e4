/* The parts of a matmul: where a packed matrix's panels lie, and one task's inputs and outputs. */
#pragma once

#include "kernels_invariant/cpu/entries.h"

enum {
    STRIP_ROWS = 72,         /* in one task: their sums share L1 with the weights */
    MOST_PANELS = 4,         /* in one task */
    CACHED_INPUTS = 1 << 16, /* values that stay in L2 from one panel to the next */
    PAGE_VALUES = 2048,      /* of 16 bits, in the smallest page of memory */
};

static inline int32_t outputs_per_panel(const matrix *m)
{
    return m->gated ? HALF_PANEL : PANEL;
}

static inline int32_t panels_of(const matrix *m)
{
    return CEIL_DIV(m->outputs, outputs_per_panel(m));
}

/* In values: what one panel has in each plane, and a whole plane. */
static inline size_t panel_share(const matrix *m)
{
    return (size_t)CEIL_DIV(m->inputs, PLANES) * PANEL;
}

static inline size_t plane_size(const matrix *m)
{
    enum { STAGGER = 17 * PANEL }; /* or the streams would meet in one set of a cache */
    return ROUND_UP((size_t)panels_of(m) * panel_share(m), PAGE_VALUES) + STAGGER;
}

/* In the first plane: where the chunk of a panel that starts at input k lies. */
static inline const char *chunk_of(const matrix *m, int32_t panel, int32_t k)
{
    size_t values = (size_t)panel * panel_share(m) + (size_t)k / PLANES * PANEL;
    return (const char *)m->packed + values * dtype_size(m->format.type);
}

/* What some rows read after the chunk from input k, or NULL if that is in the cache already. */
INLINE const float *inputs_after(const matmul_args *a, int32_t first_row, int32_t rows, int32_t k)
{
    int32_t inputs = a->weights->inputs, next = k + PRODUCT_CHUNK < inputs ? k + PRODUCT_CHUNK : 0;
    if ((int64_t)rows * inputs <= CACHED_INPUTS)
        return NULL;
    return (const float *)a->in + operand_index(a->n_rows, first_row, next);
}

/* The product of some rows with the chunk of a panel that starts at input k, into `sums`. */
INLINE product chunk_product(const matmul_args *a, int32_t first_row, int32_t rows, int32_t panel,
                             int32_t k, float (*sums)[PANEL])
{
    const matrix *m = a->weights;
    size_t row_bytes = PANEL * dtype_size(m->format.type);
    const char *weights = chunk_of(m, panel, k);
    /* The fewer the passes over a chunk, the sooner what they prefetch is wanted. */
    int32_t k_ahead = rows <= WIDE_ROWS ? WIDE_AHEAD : rows <= TILE_ROWS ? 128 : PRODUCT_CHUNK;
    return (product){.rows = rows,
                     .k = MIN(m->inputs - k, PRODUCT_CHUNK),
                     .a = (const float *)a->in + operand_index(a->n_rows, first_row, k),
                     .a_stride = PRODUCT_CHUNK,
                     .type = m->format.type,
                     .panel = weights,
                     .plane = plane_size(m) * dtype_size(m->format.type),
                     .c = sums[0],
                     .c_stride = PANEL,
                     .next = (const void *)((uintptr_t)weights + k_ahead / PLANES * row_bytes),
                     .next_a = inputs_after(a, first_row, rows, k)};
}

/* Where a panel's outputs go, for rows from `first_row`. */
typedef struct {
    float *first;
    size_t stride;
    int32_t column, width;
} panel_outputs;

INLINE panel_outputs outputs_of(const matmul_args *a, int32_t first_row, int32_t panel)
{
    const matrix *m = a->weights;
    int32_t column = panel * outputs_per_panel(m);
    size_t stride = m->gated ? PRODUCT_CHUNK : (size_t)m->outputs;
    size_t index = m->gated ? operand_index(a->n_rows, first_row, column)
                            : (size_t)first_row * stride + (size_t)column;
    return (panel_outputs){(float *)a->out + index, stride, column,
                           MIN(m->outputs - column, outputs_per_panel(m))};
}

/* Adds the bias to n rows of a panel's sums, and writes them out. `sigmoid` is a constant. */
INLINE void finish_rows(sigmoid_fn *sigmoid, const matmul_args *a, panel_outputs to, int32_t n,
                        float (*sums)[PANEL])
{
    const matrix *m = a->weights;
    for (int32_t part = 0; m->bias && part <= m->gated; part++)
        for (int32_t j = 0; j < to.width; j += LANES) {
            vf bias = vload_some(m->bias + part * m->outputs + to.column + j, to.width - j, 0);
            for (int32_t row = 0, at = part * HALF_PANEL + j; row < n; row++)
                vstore(sums[row] + at, vload(sums[row] + at) + bias);
        }
    bool gated = m->gated, accumulate = a->accumulate;
    const gate_rule rule = m->rule;
    for (int32_t row = 0; row < n; row++) {
        float *out = to.first + (size_t)row * to.stride;
        for (int32_t j = 0; j < to.width; j += LANES) {
            vf y = vload(sums[row] + j);
            if (gated)
                vstore(out + j, vgate_value(sigmoid, rule, y, vload(sums[row] + HALF_PANEL + j)));
            else
                vstore_some(out + j, to.width - j,
                            accumulate ? vload_some(out + j, to.width - j, 0) + y : y);
        }
    }
}

/* The rows lie far apart, so nothing else would fetch them before they are written.
 * Inlined, since gcc drops a call to a function that only prefetches. */
INLINE void prefetch_outputs(panel_outputs to, int32_t rows)
{
    for (int32_t row = 0; row < rows; row++)
        for (int32_t j = 0; j < to.width; j += HALF_PANEL)
            __builtin_prefetch(to.first + (size_t)row * to.stride + j, 1);
}

/* How a matmul is cut into tasks, each a strip of rows times a few panels. */
typedef struct {
    const matmul_args *args;
    const cpu_table *table;
    int32_t strip_rows, task_panels, tasks_across;
    size_t n_tasks;
    row_slice *widened; /* in a task's own copy: room for the rows that its panels share, or NULL */
} matmul_cut;

/* Strips are equal, and of whole tiles where they can be. Where a strip's inputs are too many for
 * L2, and there are tasks to spare, several panels share each chunk of them. So they do under a
 * tensor profile, which widens it. */
static inline matmul_cut cut_matmul(const kernel_table *t, const matmul_args *a)
{
    enum { TASKS_A_THREAD = 32 };
    int32_t even = CEIL_DIV(a->n_rows, CEIL_DIV(a->n_rows, STRIP_ROWS));
    int32_t rows = MIN(ROUND_UP(even, TILE_ROWS), STRIP_ROWS), strips = CEIL_DIV(a->n_rows, rows);
    int32_t panels = panels_of(a->weights), each = 1;
    if (t->profile->block)
        each = strips * panels / (TASKS_A_THREAD / 2 * pool_threads(t->device->threads));
    else if ((int64_t)rows * a->weights->inputs > CACHED_INPUTS)
        each = strips * panels / (TASKS_A_THREAD * pool_threads(t->device->threads));
    each = MIN(MAX(each, 1), format_is_mapped(&a->weights->format) ? 1 : MOST_PANELS);
    int32_t across = CEIL_DIV(panels, each);
    return (matmul_cut){
        a, (const cpu_table *)t, rows, each, across, (size_t)strips * (size_t)across, NULL};
}

typedef struct {
    int32_t first_row, rows, first_panel, end_panel;
} strip;

/* A task's neighbours read neighbouring weights. */
INLINE strip strip_of(const matmul_cut *cut, size_t index)
{
    int32_t row = (int32_t)index / cut->tasks_across * cut->strip_rows;
    int32_t panel = (int32_t)index % cut->tasks_across * cut->task_panels;
    return (strip){row, MIN(cut->strip_rows, cut->args->n_rows - row), panel,
                   MIN(panel + cut->task_panels, panels_of(cut->args->weights))};
}

/* Before each panel's product with a chunk. */
INLINE void share_rows(const matmul_cut *cut, bool first_panel, product *p)
{
    if (cut->widened && first_panel)
        tensor_widen_rows(p, cut->widened);
    p->widened = cut->widened;
}

/* One task. `later` is the mode of every chunk but the
 * first, and `multiply` and `sigmoid` are constants. */
INLINE void multiply_strip(void (*multiply)(const profile *, const product *), sigmoid_fn *sigmoid,
                           product_mode later, const matmul_cut *cut, size_t index)
{
    const matmul_args *a = cut->args;
    const strip s = strip_of(cut, index);
    int32_t first_row = s.first_row, rows = s.rows, first = s.first_panel, end = s.end_panel;
    int32_t inputs = a->weights->inputs;
    _Alignas(64) float sums[MOST_PANELS][STRIP_ROWS][PANEL];
    for (int32_t k = 0; k < inputs; k += PRODUCT_CHUNK)
        for (int32_t panel = first; panel < end; panel++) {
            product p = chunk_product(a, first_row, rows, panel, k, sums[panel - first]);
            p.mode = k ? later : PRODUCT_SET;
            share_rows(cut, panel == first, &p);
            bool last = k + PRODUCT_CHUNK >= inputs;
            if (panel + 1 < end) {
                p.next = chunk_of(a->weights, panel + 1, k);
                p.next_a = NULL;
            } else if (panel > first && !last) {
                p.next = chunk_of(a->weights, first, k + PRODUCT_CHUNK);
            }
            if (!last) {
                multiply(cut->table->base.profile, &p);
                continue;
            }
            panel_outputs to = outputs_of(a, first_row, panel);
            if (!cut->table->base.profile->block && to.width == PANEL && takes_many_passes(&p)) {
                const float *bias = a->weights->bias;
                p.ending = &(product_ending){to.first, to.stride, bias ? bias + to.column : NULL,
                                             a->accumulate};
                multiply(cut->table->base.profile, &p);
                continue;
            }
            prefetch_outputs(to, rows);
            multiply(cut->table->base.profile, &p);
            finish_rows(sigmoid, a, to, rows, sums[panel - first]);
        }
}
