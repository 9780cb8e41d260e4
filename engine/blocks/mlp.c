/* x += down(silu(gate(norm(x))) * up(norm(x))) */
#include "engine/blocks/block.h"

typedef struct {
    float *norm;
    matrix gate_up, down;
} mlp_weights;

typedef struct {
    void *gated; /* an operand */
} mlp_scratch;

static void declare(const block_spec *b, int32_t hidden, void *weights, tensor_list *list)
{
    mlp_weights *w = weights;
    int32_t width = b->mlp.width;
    declare_norm(list, &w->norm, "mlp.norm", hidden, b->norm.plus_one);
    declare_matrix(list, &w->gate_up, hidden, true, b->mlp.bias,
                   PROJECTIONS({"mlp.gate", width}, {"mlp.up", width}));
    declare_matrix(list, &w->down, width, false, b->mlp.bias, PROJECTIONS({"mlp.down", hidden}));
}

static void lay_out(const block_spec *b, int32_t hidden, const kernel_table *t, void *scratch,
                    region *memory)
{
    (void)hidden;
    mlp_scratch *s = scratch;
    s->gated = region_take(memory, t->operand_bytes(t->limits.max_rows, b->mlp.width), 1);
}

static void run(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    const mlp_weights *w = weights;
    const mlp_scratch *s = scratch;
    kernel_table *t = p->table;
    if (!p->wanted.n)
        return;
    pass_norm(p, b->norm, w->norm, p->wanted);
    t->matmul(t,
              &(matmul_args){&w->gate_up, p->wanted.n, p->normed, s->gated, .accumulate = false});
    pass_add(p, b->gain, &w->down, s->gated, p->wanted);
}

const block_kind mlp_block = {sizeof(mlp_weights), sizeof(mlp_scratch), declare, lay_out,
                              .run = run};
