/* x += the weighted sum of some MLPs of norm(x), which a router chooses for each row. One
 * more MLP may take every row: as a shared expert, or beside the experts. */
#include "engine/blocks/block.h"

_Static_assert((int)ARCH_MAX_EXPERTS <= (int)MAX_EXPERTS &&
                   (int)ARCH_MAX_CHOSEN_EXPERTS <= (int)MAX_CHOSEN_EXPERTS,
               "the kernels have room for any routes");

typedef struct {
    norm_weights norm;
    float *router_norm, *gains;
    matrix router;
    matrix dense_gate_up, dense_down; /* the MLP that takes every row */
    float *beside_norm, *beside_norm_after, *routed_norm_after;
    ending_weights ending;
    matrix experts[2]; /* gate_up, and down */
} experts_weights;

typedef struct {
    float *logits, *dense, *results;
    expert_route *routes;
    void *gated; /* the dense MLP's operand */
    void *work;
} experts_scratch;

static experts_shape shape_of(const experts_spec *e, int32_t hidden)
{
    return (experts_shape){e->count, e->chosen, hidden, e->width, e->shared_width > 0};
}

static int32_t dense_width(const experts_spec *e)
{
    return MAX(e->shared_width, e->beside_width);
}

static void declare_router(const block_spec *b, int32_t hidden, experts_weights *w,
                           tensor_list *list)
{
    const experts_spec *e = &b->experts;
    if (e->router_gain != 0)
        declare_norm(list, &w->router_norm, "experts.router_norm", hidden, b->norm.plus_one);
    declare_matrix(list, &w->router, hidden, false, e->bias,
                   PROJECTIONS({"experts.router", e->count}));
    if (e->shared_width)
        declare_outputs(list, &w->router, (projection){"experts.shared_router", 1});
    if (e->expert_gains)
        declare_values(list, &w->gains, "experts.gains", 1, e->count, 1, 0.25f);
}

static void declare_dense(const block_spec *b, int32_t hidden, experts_weights *w,
                          tensor_list *list)
{
    bool beside = b->experts.beside_width, plus_one = b->norm.plus_one;
    int32_t width = dense_width(&b->experts);
    declare_matrix(list, &w->dense_gate_up, hidden, true, false,
                   PROJECTIONS({beside ? "mlp.gate" : "experts.shared_gate", width},
                               {beside ? "mlp.up" : "experts.shared_up", width}));
    declare_matrix(list, &w->dense_down, width, false, false,
                   PROJECTIONS({beside ? "mlp.down" : "experts.shared_down", hidden}));
    if (!beside)
        return;
    declare_norm(list, &w->beside_norm, "mlp.norm", hidden, plus_one);
    declare_norm(list, &w->beside_norm_after, "experts.beside_norm_after", hidden, plus_one);
    declare_norm(list, &w->routed_norm_after, "experts.routed_norm_after", hidden, plus_one);
}

/* The experts come last, since they may be loaded apart. */
static void declare(const block_spec *b, int32_t hidden, void *weights, tensor_list *list)
{
    const experts_spec *e = &b->experts;
    experts_weights *w = weights;
    declare_row_norm(list, &w->norm, "experts.norm", hidden, b->norm);
    declare_router(b, hidden, w, list);
    if (dense_width(e))
        declare_dense(b, hidden, w, list);
    declare_ending(list, &w->ending, b, hidden, "experts.norm_after");
    declare_matrices(list, &w->experts[0], e->count, hidden, true, e->bias,
                     PROJECTIONS({"experts.gate", e->width}, {"experts.up", e->width}));
    declare_matrices(list, &w->experts[1], e->count, e->width, false, e->bias,
                     PROJECTIONS({"experts.down", hidden}));
    w->dense_gate_up.rule = w->experts[0].rule = gate_rule_of(e->activation, e->limit, e->slope);
}

static void lay_out(const block_spec *b, int32_t hidden, const kernel_table *t, void *scratch,
                    region *memory)
{
    experts_shape shape = shape_of(&b->experts, hidden);
    experts_scratch *s = scratch;
    size_t rows = (size_t)t->limits.max_rows, row_bytes = (size_t)hidden * sizeof(float);
    s->logits = region_take(memory, rows * (size_t)(shape.count + shape.shared), sizeof(float));
    s->routes = region_take(memory, rows * (size_t)routes_per_row(shape), sizeof(expert_route));
    s->gated = region_take(memory, t->operand_bytes((int32_t)rows, dense_width(&b->experts)), 1);
    s->dense = region_take(memory, dense_width(&b->experts) ? rows : 0, row_bytes);
    s->results = region_take(memory, rows * (size_t)shape.chosen, row_bytes);
    s->work = region_take(memory, t->experts_work_bytes(t, shape), 1);
}

static void choose(const block_spec *b, const experts_weights *w, const experts_scratch *s,
                   const pass *p)
{
    const experts_spec *e = &b->experts;
    kernel_table *t = p->table;
    experts_shape shape = shape_of(e, p->hidden);
    int32_t n = p->wanted.n;
    pass_multiply(p, &w->router, p->normed, s->logits, p->wanted);
    if (w->router_norm)
        t->scale(t,
                 &(scale_args){n, w->router.outputs, s->logits, s->logits, .gain = e->router_gain});
    t->route(t, &(route_args){shape, n, s->logits, e->renormalise, s->routes, w->gains});
}

/* update = norm(update) + norm(the dense MLP's result) */
static void join_beside(const block_spec *b, const experts_weights *w, const experts_scratch *s,
                        const pass *p)
{
    norm_args a = {p->wanted.n,        p->hidden,         p->update, .weight = w->routed_norm_after,
                   .eps = b->norm.eps, .plain = p->update};
    p->table->norm(p->table, &a);
    a.in = s->dense;
    a.weight = w->beside_norm_after;
    a.accumulate = true;
    p->table->norm(p->table, &a);
}

static void run(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    const experts_weights *w = weights;
    const experts_scratch *s = scratch;
    kernel_table *t = p->table;
    experts_shape shape = shape_of(&b->experts, p->hidden);
    int32_t n = p->wanted.n;
    if (!n)
        return;
    pass_norm(p, b, w->router_norm ? (norm_weights){.weight = w->router_norm} : w->norm, p->wanted);
    choose(b, w, s, p);
    if (w->beside_norm)
        pass_norm(p, b, (norm_weights){.weight = w->beside_norm}, p->wanted);
    else if (w->router_norm)
        pass_norm(p, b, w->norm, p->wanted);
    if (dense_width(&b->experts)) {
        pass_multiply(p, &w->dense_gate_up, p->normed, s->gated, p->wanted);
        pass_multiply(p, &w->dense_down, s->gated, s->dense, p->wanted);
    }
    if (w->beside_norm)
        pass_norm(p, b, w->norm, p->wanted);
    for (int32_t first = 0; first < shape.count;) {
        const matrix *held = p->feed.next ? p->feed.next(p->feed.self) : w->experts;
        if (!held)
            return;
        t->experts(t, &(experts_args){shape, n, s->routes, &held[0], &held[1], first, p->normed,
                                      s->work, s->results});
        first += held->count;
    }
    pass_target to = pass_target_of(p, b, p->wanted);
    t->mix(t, &(mix_args){shape, n, s->routes, s->results, s->dense, to.out, to.accumulate});
    if (w->beside_norm)
        join_beside(b, w, s, p);
    pass_finish(p, b, w->ending, p->wanted);
}

const block_kind experts_block = {sizeof(experts_weights), sizeof(experts_scratch), declare,
                                  lay_out, .run = run};
