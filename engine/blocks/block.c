#include "engine/blocks/block.h"

static float *row_at(const pass *p, int32_t row)
{
    return p->x + (size_t)row * (size_t)p->hidden;
}

void pass_norm(const pass *p, norm_spec spec, const float *weight, row_range rows)
{
    p->table->norm(p->table, &(norm_args){.n_rows = rows.n,
                                          .width = p->hidden,
                                          .in = row_at(p, rows.first),
                                          .weight = weight,
                                          .eps = spec.eps,
                                          .out = p->normed});
}

void pass_add(const pass *p, float gain, const matrix *w, const void *in, row_range rows)
{
    kernel_table *t = p->table;
    float *x = row_at(p, rows.first);
    t->matmul(t, &(matmul_args){w, rows.n, in, gain == 1 ? x : p->update, .accumulate = gain == 1});
    if (gain != 1)
        t->scale(t, &(scale_args){rows.n, p->hidden, p->update, x, gain, .accumulate = true});
}
