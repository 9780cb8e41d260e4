/* x += out(delta_net(in(norm(x)), rates(norm(x)))). Its state is recurrent, and lies in a cell. */
#include "engine/blocks/block.h"

typedef struct {
    norm_weights norm;
    float *taps, *log_decay, *step_bias, *out_norm;
    matrix in, rates, out; /* quantised models leave `rates` plain, so it stands apart */
    ending_weights ending;
} delta_weights;

typedef struct {
    float *in, *rates;
    void *work;
    void *mixed; /* an operand */
} delta_scratch;

static delta_shape shape_of(const block_spec *b)
{
    const delta_spec *d = &b->delta;
    return (delta_shape){d->key_heads, d->value_heads, d->key_dim, d->value_dim};
}

static void declare(const block_spec *b, int32_t hidden, void *weights, tensor_list *list)
{
    delta_shape s = shape_of(b);
    delta_weights *w = weights;
    declare_row_norm(list, &w->norm, "delta_net.norm", hidden, b->norm);
    declare_matrix(
        list, &w->in, hidden, false, false,
        PROJECTIONS({"delta_net.qkv", delta_channels(s)}, {"delta_net.z", delta_values(s)}));
    declare_matrix(list, &w->rates, hidden, false, false,
                   PROJECTIONS({"delta_net.a", s.value_heads}, {"delta_net.b", s.value_heads}));
    declare_values(list, &w->taps, "delta_net.taps", delta_channels(s), DELTA_TAPS, 0, 0.8f);
    declare_values(list, &w->log_decay, "delta_net.log_decay", 1, s.value_heads, -3, 4);
    declare_values(list, &w->step_bias, "delta_net.step_bias", 1, s.value_heads, 0, 1);
    declare_norm(list, &w->out_norm, "delta_net.out_norm", s.value_dim, false);
    declare_matrix(list, &w->out, delta_values(s), false, false,
                   PROJECTIONS({"delta_net.out", hidden}));
    declare_ending(list, &w->ending, b, hidden, "delta_net.norm_after");
}

static void lay_out(const block_spec *b, int32_t hidden, const kernel_table *t, void *scratch,
                    region *memory)
{
    (void)hidden;
    delta_shape shape = shape_of(b);
    delta_scratch *s = scratch;
    size_t column_bytes = (size_t)t->limits.max_rows * sizeof(float);
    s->in = region_take(memory, (size_t)delta_channels(shape) + delta_values(shape), column_bytes);
    s->rates = region_take(memory, 2 * (size_t)shape.value_heads, column_bytes);
    s->work = region_take(memory, t->delta_work_bytes(t, shape), 1);
    s->mixed = region_take(memory, t->operand_bytes(t->limits.max_rows, delta_values(shape)), 1);
}

static void run(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    const delta_weights *w = weights;
    const delta_scratch *s = scratch;
    kernel_table *t = p->table;
    row_range all = {0, p->rows.n_rows};

    pass_norm(p, b, w->norm, all);
    pass_multiply(p, &w->in, p->normed, s->in, all);
    pass_multiply(p, &w->rates, p->normed, s->rates, all);
    t->delta_net(t, &(delta_args){.shape = shape_of(b),
                                  .n_rows = all.n,
                                  .n_runs = p->n_runs,
                                  .runs = p->runs,
                                  .cells = p->cells,
                                  .in = s->in,
                                  .rates = s->rates,
                                  .taps = w->taps,
                                  .log_decay = w->log_decay,
                                  .step_bias = w->step_bias,
                                  .norm = w->out_norm,
                                  .eps = b->norm.eps,
                                  .faults = p->faults,
                                  .work = s->work,
                                  .out = s->mixed});
    if (p->wanted.n)
        pass_add(p, b, w->ending, &w->out, s->mixed, all);
}

static status state(const block_spec *b, const kernel_table *t, state_size *size, diag *err)
{
    (void)err;
    size->cell = t->delta_cell_bytes(t, shape_of(b));
    return OK;
}

const block_kind delta_net_block = {
    sizeof(delta_weights), sizeof(delta_scratch), declare, lay_out, run, .state = state};
