#include "engine/blocks/block.h"

static float *row_at(const pass *p, int32_t row)
{
    return p->x + (size_t)row * (size_t)p->hidden;
}

void pass_norm(const pass *p, const block_spec *b, norm_weights w, row_range rows)
{
    p->table->norm(p->table, &(norm_args){.n_rows = rows.n,
                                          .width = p->hidden,
                                          .in = row_at(p, rows.first),
                                          .weight = w.weight,
                                          .eps = b->norm.eps,
                                          .out = p->normed,
                                          .bias = w.bias,
                                          .plain = b->keeps_norm ? row_at(p, rows.first) : NULL});
}

pass_target pass_target_of(const pass *p, float gain, row_range rows)
{
    return (pass_target){gain == 1 ? row_at(p, rows.first) : p->update, gain == 1};
}

void pass_finish(const pass *p, float gain, row_range rows)
{
    if (gain != 1)
        p->table->scale(p->table, &(scale_args){rows.n, p->hidden, p->update, row_at(p, rows.first),
                                                gain, .accumulate = true});
}

void pass_add(const pass *p, float gain, const matrix *w, const void *in, row_range rows)
{
    pass_target to = pass_target_of(p, gain, rows);
    p->table->matmul(p->table, &(matmul_args){w, rows.n, in, to.out, to.accumulate});
    pass_finish(p, gain, rows);
}
