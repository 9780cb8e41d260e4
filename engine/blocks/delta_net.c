/* x += out(delta_net(in(norm(x)), rates(norm(x)))). Its state is recurrent, and lies in a cell. */
#include "engine/blocks/block.h"

typedef struct {
    norm_weights norm;
    float *taps, *log_decay, *step_bias, *out_norm;
    matrix in, rates, out; /* quantised models leave `rates` plain, so it stands apart */
    ending_weights ending;
} delta_weights;

typedef struct {
    delta_shape shape; /* of this share's heads */
    float *in, *rates;
    void *work;
    void *mixed; /* an operand, of all heads */
} delta_scratch;

static delta_shape shape_of(const block_spec *b, model_share s)
{
    const delta_spec *d = &b->delta;
    head_share own = share_of_heads(s, d->value_heads, d->key_heads);
    return (delta_shape){own.groups.n, own.heads.n, d->key_dim, d->value_dim};
}

/* Of all the q heads, then the k heads, and then the v heads. */
static tensor_cut own_channels(delta_shape s, head_share own)
{
    row_range q = range_times(own.groups, s.key_dim), v = range_times(own.heads, s.value_dim);
    return (tensor_cut){true,
                        {q, {delta_keys(s) + q.first, q.n}, {2 * delta_keys(s) + v.first, v.n}}};
}

static void declare(const block_spec *b, int32_t hidden, void *weights, tensor_list *list)
{
    delta_shape s = shape_of(b, WHOLE_MODEL);
    head_share own = share_of_heads(list->share, s.value_heads, s.key_heads);
    tensor_cut channels = own_channels(s, own), heads = cut_to(own.heads);
    tensor_cut values = cut_to(range_times(own.heads, s.value_dim));
    delta_weights *w = weights;
    declare_row_norm(list, &w->norm, "delta_net.norm", hidden, b->norm);
    declare_matrix(list, &w->in, hidden, false, false,
                   PROJECTIONS({"delta_net.qkv", delta_channels(s), channels},
                               {"delta_net.z", delta_values(s), values}));
    declare_matrix(
        list, &w->rates, hidden, false, false,
        PROJECTIONS({"delta_net.a", s.value_heads, heads}, {"delta_net.b", s.value_heads, heads}));
    declare_values(list, &w->taps, "delta_net.taps", delta_channels(s), DELTA_TAPS, 0, 0.8f);
    keep_values(list, channels);
    declare_values(list, &w->log_decay, "delta_net.log_decay", 1, s.value_heads, -3, 4);
    keep_values(list, heads);
    declare_values(list, &w->step_bias, "delta_net.step_bias", 1, s.value_heads, 0, 1);
    keep_values(list, heads);
    declare_norm(list, &w->out_norm, "delta_net.out_norm", s.value_dim, false);
    declare_matrix(list, &w->out, delta_values(s), false, false,
                   PROJECTIONS(own_columns(list, "delta_net.out", hidden)));
    declare_ending(list, &w->ending, b, hidden, "delta_net.norm_after");
}

static void lay_out(const block_spec *b, scratch_layout *layout, void *scratch)
{
    const kernel_table *t = layout->table;
    region *memory = layout->memory;
    delta_scratch *s = scratch;
    delta_shape own = s->shape = shape_of(b, layout->share);
    size_t column_bytes = (size_t)t->limits.max_rows * sizeof(float);
    s->in = region_take(memory, (size_t)delta_channels(own) + delta_values(own), column_bytes);
    s->rates = region_take(memory, 2 * (size_t)own.value_heads, column_bytes);
    s->work = region_take(memory, t->delta_work_bytes(t, own), 1);
    s->mixed =
        take_gathered_operand(layout, delta_values(shape_of(b, WHOLE_MODEL)), delta_values(own));
}

static void recur(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    const delta_weights *w = weights;
    const delta_scratch *s = scratch;
    kernel_table *t = p->table;
    row_range all = pass_all_rows(p);

    pass_norm(p, b, w->norm, all);
    pass_multiply(p, &w->in, p->normed, s->in, all);
    pass_multiply(p, &w->rates, p->normed, s->rates, all);
    void *out =
        p->wanted.n ? pass_gather_operand(p, s->mixed, all.n, delta_values(s->shape)) : s->mixed;
    t->delta_net(t, &(delta_args){.shape = s->shape,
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
                                  .out = out});
}

static void project(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    const delta_weights *w = weights;
    const delta_scratch *s = scratch;
    pass_add(p, b, &w->out, s->mixed, pass_all_rows(p));
}

static void finish(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    (void)scratch;
    const delta_weights *w = weights;
    pass_finish_adding(p, b, w->ending, pass_all_rows(p));
}

static share_limit most_shares(const block_spec *b)
{
    return (share_limit){b->delta.value_heads, "value heads in a recurrent block"};
}

static status state(const block_spec *b, model_share s, const kernel_table *t, state_size *size,
                    diag *err)
{
    (void)err;
    size->cell = t->delta_cell_bytes(t, shape_of(b, s));
    return OK;
}

const block_kind delta_net_block = {.weights_size = sizeof(delta_weights),
                                    .scratch_size = sizeof(delta_scratch),
                                    .declare = declare,
                                    .lay_out = lay_out,
                                    .stages = {recur, project, finish},
                                    .most_shares = most_shares,
                                    .state = state};
