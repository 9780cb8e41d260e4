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

void pass_multiply(const pass *p, const matrix *w, const void *in, void *out, row_range rows)
{
    adapted_matmul(p->table, &p->adapters, rows.first, (matmul_args){w, rows.n, in, out, false});
}

void declare_ending(tensor_list *list, ending_weights *out, const block_spec *b, int32_t hidden,
                    const char *norm_name)
{
    if (b->normed_after)
        declare_norm(list, &out->norm, norm_name, hidden, b->norm.plus_one);
    if (b->rescaled)
        declare_values(list, &out->rescale, "rescale", 1, 1, 0.9f, 0.1f);
}

bool block_needs_update(const block_spec *b)
{
    return b->gain != 1 || b->normed_after;
}

pass_target pass_target_of(const pass *p, const block_spec *b, row_range rows)
{
    return block_needs_update(b) ? (pass_target){p->update, false}
                                 : (pass_target){row_at(p, rows.first), true};
}

void pass_finish(const pass *p, const block_spec *b, ending_weights e, row_range rows)
{
    kernel_table *t = p->table;
    float *x = row_at(p, rows.first);
    if (b->normed_after)
        t->norm(t, &(norm_args){rows.n, p->hidden, p->update, .weight = e.norm, .eps = b->norm.eps,
                                .plain = x, .accumulate = true, .rescale = e.rescale});
    else if (b->gain != 1)
        t->scale(t, &(scale_args){rows.n, p->hidden, p->update, x, b->gain, .accumulate = true});
}

void pass_add(const pass *p, const block_spec *b, ending_weights e, const matrix *w, const void *in,
              row_range rows)
{
    pass_target to = pass_target_of(p, b, rows);
    adapted_matmul(p->table, &p->adapters, rows.first, (matmul_args){w, rows.n, in, to.out, to.accumulate});
    pass_finish(p, b, e, rows);
}

gate_rule gate_rule_of(mlp_activation f, float limit, float slope)
{
    if (f == MLP_GATED_CLAMPED)
        return (gate_rule){GATE_CLAMPED, limit, slope};
    return (gate_rule){.function = f == MLP_GATED_GELU ? GATE_GELU : GATE_SILU};
}
