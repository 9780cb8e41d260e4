/* x += out(attention(rope(qkv(norm(x))))), with a gate before `out` if the block has one. Its state
 * is the keys and the values. */
#include "engine/blocks/block.h"
#include "engine/blocks/rope.h"

_Static_assert((int)ARCH_MAX_HEAD_DIM <= (int)MAX_HEAD_DIM, "the kernels have room for any head");

enum { ROTATION_BATCH = 256 }; /* positions whose angles are worked out at a time */

typedef struct {
    norm_weights norm;
    float *q_norm, *k_norm, *sinks;
    matrix qkv, gate, out;
    ending_weights ending;
} attention_weights;

typedef struct {
    head_shape shape;   /* of this share's heads */
    float *qkv;         /* [rows][heads + 2 kv_heads][head_dim] */
    float *gate;        /* [rows][heads][head_dim] */
    void *mixed;        /* an operand, of all heads */
    float *rotations;   /* [positions][turned], of which n_rotations are filled */
    float *query_gains; /* [positions], likewise */
    int32_t n_rotations;
    float new_rotations[ROTATION_BATCH * MAX_HEAD_DIM];
} attention_scratch;

static head_shape shape_of(const attention_spec *a, model_share s)
{
    head_share own = share_of_heads(s, a->heads, a->kv_heads);
    return (head_shape){own.heads.n, own.groups.n, a->head_dim};
}

static int32_t turned(const attention_spec *a)
{
    return a->head_dim - a->unturned;
}

static projection of_heads(const attention_spec *a, const char *name, int32_t heads, row_range own)
{
    return (projection){name, heads * a->head_dim, cut_to(range_times(own, a->head_dim))};
}

/* A head's gate follows its query in the files. */
static void declare_inputs(const attention_spec *a, int32_t hidden, head_share own,
                           attention_weights *w, tensor_list *list)
{
    size_t start = list->tensors.n;
    w->qkv.inputs = w->gate.inputs = hidden;
    if (!a->gated)
        declare_outputs(list, &w->qkv, of_heads(a, "attention.q", a->heads, own.heads));
    for (int32_t head = 0; a->gated && head < a->heads; head++) {
        row_range kept = {0, head >= own.heads.first && head < own.heads.first + own.heads.n};
        declare_outputs(list, &w->qkv, of_heads(a, "attention.q", 1, kept));
        declare_outputs(list, &w->gate, of_heads(a, "attention.gate", 1, kept));
    }
    declare_outputs(list, &w->qkv, of_heads(a, "attention.k", a->kv_heads, own.groups));
    const char *values = a->values_from_keys ? "attention.k_as_v" : "attention.v";
    declare_outputs(list, &w->qkv, of_heads(a, values, a->kv_heads, own.groups));
    if (a->qkv_bias)
        declare_biases(list, start);
}

static void declare(const block_spec *b, int32_t hidden, void *weights, tensor_list *list)
{
    const attention_spec *a = &b->attention;
    attention_weights *w = weights;
    head_share own = share_of_heads(list->share, a->heads, a->kv_heads);
    declare_row_norm(list, &w->norm, "attention.norm", hidden, b->norm);
    declare_inputs(a, hidden, own, w, list);
    if (a->qk_norm) {
        declare_norm(list, &w->q_norm, "attention.q_norm", a->head_dim, b->norm.plus_one);
        declare_norm(list, &w->k_norm, "attention.k_norm", a->head_dim, b->norm.plus_one);
    }
    if (a->sinks) {
        declare_values(list, &w->sinks, "attention.sinks", 1, a->heads, 1, 2);
        keep_values(list, cut_to(own.heads));
    }
    declare_matrix(list, &w->out, a->heads * a->head_dim, false, a->out_bias,
                   PROJECTIONS(own_columns(list, "attention.out", hidden)));
    declare_ending(list, &w->ending, b, hidden, "attention.norm_after");
}

static void lay_out(const block_spec *b, scratch_layout *layout, void *scratch)
{
    const attention_spec *a = &b->attention;
    const kernel_table *t = layout->table;
    region *memory = layout->memory;
    attention_scratch *s = scratch;
    head_shape own = s->shape = shape_of(a, layout->share);
    size_t rows = (size_t)t->limits.max_rows, head_bytes = (size_t)a->head_dim * sizeof(float);
    s->qkv = region_take(memory, rows * (size_t)(own.heads + 2 * own.kv_heads), head_bytes);
    s->gate = a->gated ? region_take(memory, rows * (size_t)own.heads, head_bytes) : NULL;
    s->mixed = take_gathered_operand(layout, a->heads * a->head_dim, own.heads * a->head_dim);
    size_t positions = (size_t)ROUND_UP(t->limits.max_positions, ROTATION_BATCH);
    s->rotations = region_take(memory, positions, (size_t)turned(a) * sizeof(float));
    s->query_gains = a->growth_span ? region_take(memory, positions, sizeof(float)) : NULL;
}

static void attend(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    const attention_spec *a = &b->attention;
    const attention_weights *w = weights;
    const attention_scratch *s = scratch;
    kernel_table *t = p->table;
    row_range all = pass_all_rows(p);

    pass_norm(p, b, w->norm, all);
    pass_multiply(p, &w->qkv, p->normed, s->qkv, all);
    if (a->gated && p->wanted.n)
        pass_multiply(p, &w->gate, p->normed, s->gate, all);
    t->rope_store_kv(t, &(rope_args){.rows = p->rows,
                                     .shape = s->shape,
                                     .qkv = s->qkv,
                                     .q_norm = w->q_norm,
                                     .k_norm = w->k_norm,
                                     .eps = b->norm.eps,
                                     .rotations = s->rotations,
                                     .unturned = a->unturned,
                                     .v_norm = a->v_norm,
                                     .query_gains = s->query_gains,
                                     .cache = p->pages,
                                     .faults = p->faults});
    if (!p->wanted.n)
        return;
    void *out = pass_gather_operand(p, s->mixed, all.n, s->shape.heads * a->head_dim);
    t->attention(t, &(attention_args){.rows = p->rows,
                                      .shape = s->shape,
                                      .qkv = s->qkv,
                                      .cache = p->pages,
                                      .window = a->window,
                                      .scale = a->scale,
                                      .gate = s->gate,
                                      .both_ways = a->both_ways,
                                      .sinks = w->sinks,
                                      .out = out});
}

static void project(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    const attention_weights *w = weights;
    const attention_scratch *s = scratch;
    pass_add(p, b, &w->out, s->mixed, pass_all_rows(p));
}

static void finish(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    (void)scratch;
    const attention_weights *w = weights;
    pass_finish_adding(p, b, w->ending, pass_all_rows(p));
}

static share_limit most_shares(const block_spec *b)
{
    return (share_limit){b->attention.heads, "attention heads"};
}

static status state(const block_spec *b, model_share s, const kernel_table *t, state_size *size,
                    diag *err)
{
    head_shape own = shape_of(&b->attention, s);
    size->page = t->kv_layer_bytes(t, own);
    return t->check_shape ? t->check_shape(t, own, err) : OK;
}

static void reach(const block_spec *b, const kernel_table *t, void *scratch, int32_t end)
{
    attention_scratch *s = scratch;
    int32_t dim = turned(&b->attention);
    for (; s->n_rotations < end; s->n_rotations += ROTATION_BATCH) {
        rope_rotations(&b->attention.rope, dim, s->n_rotations, ROTATION_BATCH, s->new_rotations);
        t->device->ops->upload(t->device, s->rotations + (size_t)s->n_rotations * (size_t)dim,
                               s->new_rotations, (size_t)dim * ROTATION_BATCH * sizeof(float));
        if (!s->query_gains)
            continue;
        float gains[ROTATION_BATCH];
        for (int32_t i = 0; i < ROTATION_BATCH; i++)
            gains[i] = rope_query_gain(&b->attention, s->n_rotations + i);
        t->device->ops->upload(t->device, s->query_gains + s->n_rotations, gains, sizeof gains);
    }
}

const block_kind attention_block = {.weights_size = sizeof(attention_weights),
                                    .scratch_size = sizeof(attention_scratch),
                                    .declare = declare,
                                    .lay_out = lay_out,
                                    .stages = {attend, project, finish},
                                    .most_shares = most_shares,
                                    .state = state,
                                    .reach = reach};
