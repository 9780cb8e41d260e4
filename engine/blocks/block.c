#include "engine/blocks/block.h"

static float *row_at(const pass *p, int32_t row)
{
    return p->x + (size_t)row * (size_t)p->hidden;
}

void *take_gathered_operand(scratch_layout *layout, int32_t columns, int32_t own)
{
    const kernel_table *t = layout->table;
    layout->piece_bytes = MAX(layout->piece_bytes, t->operand_bytes(t->limits.max_rows, own));
    return region_take(layout->memory, t->operand_bytes(t->limits.max_rows, columns), 1);
}

static void *gather_columns_of(const pass *p, array_layout layout, void *whole, int32_t n_rows,
                               int32_t own)
{
    if (p->share.count == 1)
        return whole;
    p->gather->rows = n_rows;
    p->gather->layout = layout;
    p->gather->at[p->share.index] = (gather_share){p->piece, own, .whole = whole};
    return p->piece;
}

void *pass_gather_operand(const pass *p, void *whole, int32_t n_rows, int32_t own)
{
    return gather_columns_of(p, p->table->operand_layout, whole, n_rows, own);
}

float *pass_gather_values(const pass *p, float *whole, int32_t n_rows, int32_t own)
{
    return gather_columns_of(p, (array_layout){0}, whole, n_rows, own);
}

float *pass_gather_keyed(const pass *p, float *whole, keyed_rows rows)
{
    if (p->share.count == 1)
        return whole;
    gather_args *g = p->gather;
    g->rows = rows.n_rows;
    g->parts = rows.parts;
    g->row_stride = rows.row_stride;
    g->part_stride = rows.part_stride;
    g->at[p->share.index] =
        (gather_share){p->piece, rows.parts * p->hidden, whole, rows.keys, rows.first_key};
    return p->piece;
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

/* One row is added to where it lies, and gathered there, which spares decoding a kernel. The
 * shares' columns must be cut between bands, so that they are aligned. */
static bool adds_in_place(const pass *p, const block_spec *b, row_range rows)
{
    return rows.n == 1 && !block_needs_update(b) && p->hidden / p->share.count >= BAND_ROWS;
}

void pass_add(const pass *p, const block_spec *b, const matrix *w, const void *in, row_range rows)
{
    pass_target to = pass_target_of(p, b, rows);
    if (p->share.count > 1 && adds_in_place(p, b, rows)) {
        pass_gather_values(p, to.out, 1, w->outputs);
        to.out += share_of_columns(p->share, p->hidden).first;
        p->gather->at[p->share.index].piece = to.out;
    } else if (p->share.count > 1) {
        to = (pass_target){pass_gather_values(p, p->update, rows.n, w->outputs), false};
    }
    adapted_matmul(p->table, &p->adapters, rows.first,
                   (matmul_args){w, rows.n, in, to.out, to.accumulate});
}

/* A gain of 1 is exact, so the sum is the one that a matmul would have made. */
void pass_finish_adding(const pass *p, const block_spec *b, ending_weights e, row_range rows)
{
    if (p->share.count == 1 || block_needs_update(b))
        pass_finish(p, b, e, rows);
    else if (!adds_in_place(p, b, rows))
        p->table->scale(p->table, &(scale_args){rows.n, p->hidden, p->update, row_at(p, rows.first),
                                                1, .accumulate = true});
}

gate_rule gate_rule_of(mlp_activation f, float limit, float slope)
{
    if (f == MLP_GATED_CLAMPED)
        return (gate_rule){GATE_CLAMPED, limit, slope};
    return (gate_rule){.function = f == MLP_GATED_GELU ? GATE_GELU : GATE_SILU};
}
