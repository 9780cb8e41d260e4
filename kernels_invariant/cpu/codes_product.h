/* Products with a quantised matrix: one chunk of a panel, and a task made of those. */
#pragma once

#include "kernels_invariant/cpu/codes_scales.h"

/* A `product` whose panel is codes. Its `a` is an operand, and `type` and `next` are unused. */
typedef struct {
    product p;
    code_type codes;
    bool folded;
    /* The first `run` inputs take groups[0], and each `group` after them the next. Or with a map,
     * input k takes groups[map[k]]. */
    const group_vectors *groups;
    int32_t run, group;
    const int32_t *map;
} codes_chunk;

/* By fused multiply-adds where `rules` is NULL or has no block. */
#define codes_product SIMD_NAME(codes_product)
void codes_product(const profile *rules, const codes_chunk *c);

/* sums[32] from an operand of one row, by fused multiply-adds. NULL for the rarer formats. */
typedef void row_product(const matrix *m, const codes_layout *at, int32_t panel, const float *a,
                         float *sums);
#define row_product_for SIMD_NAME(row_product_for)
row_product *row_product_for(const matrix *m);

/* As multiply_strip. A mapped matrix's task is one panel, whose groups go in the thread's scratch.
 */
INLINE void multiply_codes(const profile *rules, sigmoid_fn *sigmoid, product_mode later,
                           const matmul_cut *cut, size_t index, int thread)
{
    const matmul_args *a = cut->args;
    const matrix *m = a->weights;
    const weight_format *f = &m->format;
    const codes_layout at = layout_of(m);
    const strip s = strip_of(cut, index);
    _Alignas(64) float sums[MOST_PANELS][STRIP_ROWS][PANEL];
    row_product *whole = a->n_rows == 1 && !(rules && rules->block) ? row_product_for(m) : NULL;
    for (int32_t panel = s.first_panel; whole && panel < s.end_panel; panel++) {
        whole(m, &at, panel, a->in, sums[0][0]);
        finish_rows(sigmoid, a, outputs_of(a, 0, panel), 1, sums[0]);
    }
    if (whole)
        return;
    group_vectors near[PRODUCT_CHUNK / GROUP_UNIT];
    codes_chunk c = {
        {.rows = s.rows, .a_stride = PRODUCT_CHUNK, .plane = at.plane, .c_stride = PANEL},
        f->codes,
        scales_fold(m),
        near,
        .group = f->group};
    if (!f->group) {
        c.groups = thread_scratch(cut->table, thread);
        record_reader all = records_from(m, &at, s.first_panel, 0);
        widen_groups(&all, f->groups, (group_vectors *)c.groups);
    }
    for (int32_t k = 0; k < m->inputs; k += PRODUCT_CHUNK) {
        int32_t first_group = 0, n_groups = 0;
        c.p.mode = k ? later : PRODUCT_SET;
        c.p.k = MIN(m->inputs - k, PRODUCT_CHUNK);
        c.p.a = (const float *)a->in + operand_index(a->n_rows, s.first_row, k);
        if (f->group) {
            first_group = k / f->group;
            n_groups = (k + c.p.k - 1) / f->group + 1 - first_group;
            c.run = (first_group + 1) * f->group - k;
        } else {
            c.map = (const int32_t *)((const char *)m->packed + at.map) + k;
        }
        size_t offset = (size_t)k * (size_t)code_bits(f->codes) * PANEL / 8 / PLANES;
        for (int32_t panel = s.first_panel; panel < s.end_panel; panel++) {
            c.p.panel = lines_of(m, &at, panel) + offset;
            c.p.c = sums[panel - s.first_panel][0];
            c.p.next_a = panel + 1 == s.end_panel ? inputs_after(a, s.first_row, s.rows, k) : NULL;
            share_rows(cut, panel == s.first_panel, &c.p);
            record_reader records = records_from(m, &at, panel, first_group);
            if (n_groups)
                widen_groups(&records, n_groups, near);
            if (k + PRODUCT_CHUNK < m->inputs) {
                codes_product(rules, &c);
                continue;
            }
            panel_outputs to = outputs_of(a, s.first_row, panel);
            prefetch_outputs(to, s.rows);
            codes_product(rules, &c);
            finish_rows(sigmoid, a, to, s.rows, sums[panel - s.first_panel]);
        }
    }
}
