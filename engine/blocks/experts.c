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
    row_range held; /* this share's experts */
    bool splits_dense;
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

/* Where copies of the dense MLP add little to the shares' memory, they save two gathers. */
static model_share share_of_dense(const experts_spec *e, model_share s)
{
    enum { LITTLE = 32 };
    int64_t copied = (int64_t)dense_width(e) * (s.count - 1);
    bool copies = copied * LITTLE <= (int64_t)e->count * e->width || dense_width(e) < s.count;
    return copies ? WHOLE_MODEL : s;
}

static void declare_router(const block_spec *b, int32_t hidden, experts_weights *w,
                           tensor_list *list)
{
    const experts_spec *e = &b->experts;
    if (e->router_gain != 0)
        declare_norm(list, &w->router_norm, "experts.router_norm", hidden, b->norm.plus_one);
    declare_matrix(list, &w->router, hidden, false, e->bias,
                   PROJECTIONS({"experts.router", .outputs = e->count}));
    if (e->shared_width)
        declare_outputs(list, &w->router, (projection){"experts.shared_router", .outputs = 1});
    if (e->expert_gains)
        declare_values(list, &w->gains, "experts.gains", 1, e->count, 1, 0.25f);
}

static void declare_dense(const block_spec *b, int32_t hidden, experts_weights *w,
                          tensor_list *list)
{
    bool beside = b->experts.beside_width, plus_one = b->norm.plus_one;
    int32_t width = dense_width(&b->experts);
    model_share s = share_of_dense(&b->experts, list->share);
    tensor_cut inner = cut_to(share_of_columns(s, width)),
               outer = cut_to(share_of_columns(s, hidden));
    declare_matrix(list, &w->dense_gate_up, hidden, true, false,
                   PROJECTIONS({beside ? "mlp.gate" : "experts.shared_gate", width, inner},
                               {beside ? "mlp.up" : "experts.shared_up", width, inner}));
    declare_matrix(list, &w->dense_down, width, false, false,
                   PROJECTIONS({beside ? "mlp.down" : "experts.shared_down", hidden, outer}));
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
    declare_matrices(
        list, &w->experts[0], e->count, hidden, true, e->bias,
        PROJECTIONS({"experts.gate", .outputs = e->width}, {"experts.up", .outputs = e->width}));
    declare_matrices(list, &w->experts[1], e->count, e->width, false, e->bias,
                     PROJECTIONS({"experts.down", .outputs = hidden}));
    w->dense_gate_up.rule = w->experts[0].rule = gate_rule_of(e->activation, e->limit, e->slope);
}

static void lay_out(const block_spec *b, scratch_layout *layout, void *scratch)
{
    const kernel_table *t = layout->table;
    region *memory = layout->memory;
    experts_shape shape = shape_of(&b->experts, layout->hidden);
    experts_scratch *s = scratch;
    size_t rows = (size_t)t->limits.max_rows, row_bytes = (size_t)layout->hidden * sizeof(float);
    int32_t width = dense_width(&b->experts);
    model_share dense = share_of_dense(&b->experts, layout->share);
    s->held = share_of_items(layout->share, shape.count);
    s->splits_dense = dense.count > 1;
    s->logits = region_take(memory, rows * (size_t)(shape.count + shape.shared), sizeof(float));
    s->routes = region_take(memory, rows * (size_t)routes_per_row(shape), sizeof(expert_route));
    s->gated = take_gathered_operand(layout, width, share_of_columns(dense, width).n);
    s->dense = region_take(memory, width ? rows : 0, row_bytes);
    layout->piece_bytes = MAX(layout->piece_bytes, rows * (size_t)shape.chosen * row_bytes);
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

/* The router, the dense MLP and the experts may each have a norm of their own, and take turns at
 * `normed`. */
static void route(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    const experts_weights *w = weights;
    const experts_scratch *s = scratch;
    pass_norm(p, b, w->router_norm ? (norm_weights){.weight = w->router_norm} : w->norm, p->wanted);
    choose(b, w, s, p);
    if (w->beside_norm)
        pass_norm(p, b, (norm_weights){.weight = w->beside_norm}, p->wanted);
    else if (w->router_norm)
        pass_norm(p, b, w->norm, p->wanted);
    if (!dense_width(&b->experts))
        return;
    const matrix *m = &w->dense_gate_up;
    void *out =
        s->splits_dense ? pass_gather_operand(p, s->gated, p->wanted.n, m->outputs) : s->gated;
    pass_multiply(p, m, p->normed, out, p->wanted);
}

static void project_dense(const block_spec *b, const void *weights, const void *scratch,
                          const pass *p)
{
    const experts_weights *w = weights;
    const experts_scratch *s = scratch;
    if (!dense_width(&b->experts))
        return;
    const matrix *m = &w->dense_down;
    float *out =
        s->splits_dense ? pass_gather_values(p, s->dense, p->wanted.n, m->outputs) : s->dense;
    pass_multiply(p, m, s->gated, out, p->wanted);
}

static void run_experts(const block_spec *b, const void *weights, const void *scratch,
                        const pass *p)
{
    const experts_weights *w = weights;
    const experts_scratch *s = scratch;
    kernel_table *t = p->table;
    experts_shape shape = shape_of(&b->experts, p->hidden);
    int32_t n = p->wanted.n, words = sizeof(expert_route) / sizeof(int32_t);
    if (w->beside_norm)
        pass_norm(p, b, w->norm, p->wanted);
    float *results =
        pass_gather_keyed(p, s->results,
                          (keyed_rows){n, shape.chosen, &s->routes->expert,
                                       routes_per_row(shape) * words, words, s->held.first});
    for (int32_t first = s->held.first; first < s->held.first + s->held.n;) {
        const matrix *held = p->feed.next ? p->feed.next(p->feed.self) : w->experts;
        if (!held)
            return;
        t->experts(t, &(experts_args){shape, n, s->routes, &held[0], &held[1], first, p->normed,
                                      s->work, results});
        first += held->count;
    }
}

static void mix(const block_spec *b, const void *weights, const void *scratch, const pass *p)
{
    const experts_weights *w = weights;
    const experts_scratch *s = scratch;
    pass_target to = pass_target_of(p, b, p->wanted);
    p->table->mix(p->table, &(mix_args){shape_of(&b->experts, p->hidden), p->wanted.n, s->routes,
                                        s->results, s->dense, to.out, to.accumulate});
    if (w->beside_norm)
        join_beside(b, w, s, p);
    pass_finish(p, b, w->ending, p->wanted);
}

static share_limit most_shares(const block_spec *b)
{
    return (share_limit){b->experts.count, "experts in a block"};
}

const block_kind experts_block = {.weights_size = sizeof(experts_weights),
                                  .scratch_size = sizeof(experts_scratch),
                                  .declare = declare,
                                  .lay_out = lay_out,
                                  .stages = {route, project_dense, run_experts, mix},
                                  .most_shares = most_shares};
