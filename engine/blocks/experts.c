/* x += the weighted sum of some MLPs of norm(x), which a router chooses for each row. */
#include "engine/blocks/block.h"

_Static_assert((int)ARCH_MAX_EXPERTS <= (int)MAX_EXPERTS &&
                   (int)ARCH_MAX_CHOSEN_EXPERTS <= (int)MAX_CHOSEN_EXPERTS,
               "the kernels have room for any routes");

typedef struct {
    norm_weights norm;
    matrix router, shared_gate_up, shared_down;
    matrix experts[2]; /* gate_up, and down */
} experts_weights;

typedef struct {
    float *logits, *shared, *results;
    expert_route *routes;
    void *gated; /* the shared expert's operand */
    void *work;
} experts_scratch;

static experts_shape shape_of(const experts_spec *e, int32_t hidden)
{
    return (experts_shape){e->count, e->chosen, hidden, e->width, e->shared_width > 0};
}

static void declare(const block_spec *b, int32_t hidden, void *weights, tensor_list *list)
{
    const experts_spec *e = &b->experts;
    experts_weights *w = weights;
    declare_row_norm(list, &w->norm, "experts.norm", hidden, b->norm);
    declare_matrix(list, &w->router, hidden, false, false,
                   PROJECTIONS({"experts.router", e->count}));
    if (e->shared_width) {
        declare_outputs(list, &w->router, (projection){"experts.shared_router", 1});
        declare_matrix(list, &w->shared_gate_up, hidden, true, false,
                       PROJECTIONS({"experts.shared_gate", e->shared_width},
                                   {"experts.shared_up", e->shared_width}));
        declare_matrix(list, &w->shared_down, e->shared_width, false, false,
                       PROJECTIONS({"experts.shared_down", hidden}));
    }
    declare_matrices(list, &w->experts[0], e->count, hidden, true,
                     PROJECTIONS({"experts.gate", e->width}, {"experts.up", e->width}));
    declare_matrices(list, &w->experts[1], e->count, e->width, false,
                     PROJECTIONS({"experts.down", hidden}));
}

static void lay_out(const block_spec *b, int32_t hidden, const kernel_table *t, void *scratch,
                    region *memory)
{
    experts_shape shape = shape_of(&b->experts, hidden);
    experts_scratch *s = scratch;
    size_t rows = (size_t)t->limits.max_rows, row_bytes = (size_t)hidden * sizeof(float);
    s->logits = region_take(memory, rows * (size_t)(shape.count + shape.shared), sizeof(float));
    s->routes = region_take(memory, rows * (size_t)routes_per_row(shape), sizeof(expert_route));
    s->gated = region_take(memory, t->operand_bytes((int32_t)rows, b->experts.shared_width), 1);
    s->shared = region_take(memory, shape.shared ? rows : 0, row_bytes);
    s->results = region_take(memory, rows * (size_t)shape.chosen, row_bytes);
    s->work = region_take(memory, t->experts_work_bytes(t, shape), 1);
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
    pass_norm(p, b, w->norm, p->wanted);
    t->matmul(t, &(matmul_args){&w->router, n, p->normed, s->logits, .accumulate = false});
    t->route(t, &(route_args){shape, n, s->logits, b->experts.renormalise, s->routes});
    if (shape.shared) {
        t->matmul(t, &(matmul_args){&w->shared_gate_up, n, p->normed, s->gated, false});
        t->matmul(t, &(matmul_args){&w->shared_down, n, s->gated, s->shared, false});
    }
    for (int32_t first = 0; first < shape.count;) {
        const matrix *held = p->feed.next ? p->feed.next(p->feed.self) : w->experts;
        if (!held)
            return;
        t->experts(t, &(experts_args){shape, n, s->routes, &held[0], &held[1], first, p->normed,
                                      s->work, s->results});
        first += held->count;
    }
    pass_target to = pass_target_of(p, b->gain, p->wanted);
    t->mix(t, &(mix_args){shape, n, s->routes, s->results, s->shared, to.out, to.accumulate});
    pass_finish(p, b->gain, p->wanted);
}

const block_kind experts_block = {sizeof(experts_weights), sizeof(experts_scratch), declare,
                                  lay_out, .run = run};
