/* x += down(f(gate(norm(x)), up(norm(x)))), or down(gelu(up(norm(x)))) */
#include "engine/blocks/block.h"

typedef struct {
    norm_weights norm;
    matrix up, down; /* the first has the gate too, if there is one */
    ending_weights ending;
} mlp_weights;

typedef struct {
    float *wide;     /* [rows][width], before GELU */
    void *activated; /* an operand */
} mlp_scratch;

static void declare(const block_spec *b, int32_t hidden, void *weights, tensor_list *list)
{
    mlp_weights *w = weights;
    int32_t width = b->mlp.width;
    declare_row_norm(list, &w->norm, "mlp.norm", hidden, b->norm);
    if (b->mlp.activation == MLP_GELU)
        declare_matrix(list, &w->up, hidden, false, b->mlp.bias, PROJECTIONS({"mlp.up", width}));
    else
        declare_matrix(list, &w->up, hidden, true, b->mlp.bias,
                       PROJECTIONS({"mlp.gate", width}, {"mlp.up", width}));
    w->up.rule = gate_rule_of(b->mlp.activation, 0, 0);
    declare_matrix(list, &w->down, width, false, b->mlp.bias, PROJECTIONS({"mlp.down", hidden}));
    declare_ending(list, &w->ending, b, hidden, "mlp.norm_after");
}

static void lay_out(const block_spec *b, int32_t hidden, const kernel_table *t, void *scratch,
                    region *memory)
{
    (void)hidden;
    mlp_scratch *s = scratch;
    size_t rows = b->mlp.activation == MLP_GELU ? (size_t)t->limits.max_rows : 0;
    s->wide = region_take(memory, rows, (size_t)b->mlp.width * sizeof(float));
    s->activated = region_take(memory, t->operand_bytes(t->limits.max_rows, b->mlp.width), 1);
}

static void run(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    const mlp_weights *w = weights;
    const mlp_scratch *s = scratch;
    kernel_table *t = p->table;
    if (!p->wanted.n)
        return;
    pass_norm(p, b, w->norm, p->wanted);
    void *out = w->up.gated ? s->activated : s->wide;
    pass_multiply(p, &w->up, p->normed, out, p->wanted);
    if (!w->up.gated)
        t->activate(t, &(activate_args){p->wanted.n, b->mlp.width, ACTIVATION_GELU, s->wide,
                                        .out = s->activated});
    pass_add(p, b, w->ending, &w->down, s->activated, p->wanted);
}

const block_kind mlp_block = {sizeof(mlp_weights), sizeof(mlp_scratch), declare, lay_out,
                              .run = run};
