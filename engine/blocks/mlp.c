/* x += down(f(gate(norm(x)), up(norm(x)))), or down(gelu(up(norm(x)))) */
#include "engine/blocks/block.h"

typedef struct {
    norm_weights norm;
    matrix up, down; /* the first has the gate too, if there is one */
    ending_weights ending;
} mlp_weights;

typedef struct {
    float *wide;     /* [rows][this share's columns], before GELU */
    void *activated; /* an operand */
} mlp_scratch;

static void declare(const block_spec *b, int32_t hidden, void *weights, tensor_list *list)
{
    mlp_weights *w = weights;
    int32_t width = b->mlp.width;
    declare_row_norm(list, &w->norm, "mlp.norm", hidden, b->norm);
    if (b->mlp.activation == MLP_GELU)
        declare_matrix(list, &w->up, hidden, false, b->mlp.bias,
                       PROJECTIONS(own_columns(list, "mlp.up", width)));
    else
        declare_matrix(
            list, &w->up, hidden, true, b->mlp.bias,
            PROJECTIONS(own_columns(list, "mlp.gate", width), own_columns(list, "mlp.up", width)));
    w->up.rule = gate_rule_of(b->mlp.activation, 0, 0);
    declare_matrix(list, &w->down, width, false, b->mlp.bias,
                   PROJECTIONS(own_columns(list, "mlp.down", hidden)));
    declare_ending(list, &w->ending, b, hidden, "mlp.norm_after");
}

static void lay_out(const block_spec *b, scratch_layout *layout, void *scratch)
{
    mlp_scratch *s = scratch;
    int32_t own = share_of_columns(layout->share, b->mlp.width).n;
    size_t rows = b->mlp.activation == MLP_GELU ? (size_t)layout->table->limits.max_rows : 0;
    s->wide = region_take(layout->memory, rows, (size_t)own * sizeof(float));
    s->activated = take_gathered_operand(layout, b->mlp.width, own);
}

static void widen(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    const mlp_weights *w = weights;
    const mlp_scratch *s = scratch;
    kernel_table *t = p->table;
    int32_t n = p->wanted.n, own = w->up.outputs;
    void *out = pass_gather_operand(p, s->activated, n, own);
    pass_norm(p, b, w->norm, p->wanted);
    pass_multiply(p, &w->up, p->normed, w->up.gated ? out : s->wide, p->wanted);
    if (!w->up.gated)
        t->activate(t, &(activate_args){n, own, ACTIVATION_GELU, s->wide, .out = out});
}

static void project(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    const mlp_weights *w = weights;
    const mlp_scratch *s = scratch;
    pass_add(p, b, &w->down, s->activated, p->wanted);
}

static void finish(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    (void)scratch;
    const mlp_weights *w = weights;
    pass_finish_adding(p, b, w->ending, p->wanted);
}

static share_limit most_shares(const block_spec *b)
{
    return (share_limit){b->mlp.width, "columns in an MLP"};
}

const block_kind mlp_block = {.weights_size = sizeof(mlp_weights),
                              .scratch_size = sizeof(mlp_scratch),
                              .declare = declare,
                              .lay_out = lay_out,
                              .stages = {widen, project, finish},
                              .most_shares = most_shares};
