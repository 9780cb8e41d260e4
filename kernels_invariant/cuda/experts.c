/* The experts' work memory, and the order of their kernels. */
#include "kernels_invariant/cuda/experts.h"

#include "base/device/region.h"

typedef struct {
    expert_groups groups;
    void *inputs, *gated; /* operands, with a row for each slot */
} experts_work;

static experts_work lay_out(const kernel_table *t, experts_shape s, region *memory)
{
    int32_t routes = t->limits.max_rows * s.chosen, groups = MIN(s.count, routes);
    int32_t slots = routes + groups * ((uses_tiles(t) ? TILE : PORTABLE_TILE_ROWS) - 1);
    size_t tiles = (size_t)(routes / PORTABLE_TILE_ROWS) + (size_t)groups; /* none is narrower */
    experts_work w = {0};
    w.groups.of_rank = region_take(memory, (size_t)groups, sizeof(expert_group));
    w.groups.of_tile = region_take(memory, tiles, sizeof(expert_group));
    w.groups.route_of = region_take(memory, (size_t)slots, sizeof(int32_t));
    w.inputs = region_take(memory, t->operand_bytes(slots, s.hidden), 1);
    w.gated = region_take(memory, t->operand_bytes(slots, s.width), 1);
    return w;
}

size_t cuda_experts_work_bytes(const kernel_table *t, experts_shape shape)
{
    region memory = {0};
    lay_out(t, shape, &memory);
    return memory.used;
}

/* A matrix that must be widened goes through the scratch memory, as many groups at a time as fit.
 */
static void multiply_groups(cuda_table *t, const grouped_variant *v, matmul_args a,
                            const expert_groups *groups)
{
    const matrix *m = a.weights;
    matrix plain;
    grouped_args g = {a, *groups, .widened = m->format.codes && !(v && variant_streams_codes(v))};
    for (; g.first_rank < groups->most_groups; g.first_rank = g.end_rank) {
        g.end_rank = groups->most_groups;
        if (g.widened) {
            plain =
                cuda_widen_groups(t, m, groups->of_rank + g.first_rank, g.end_rank - g.first_rank);
            g.a.weights = &plain;
            g.end_rank = g.first_rank + plain.count;
        }
        if (v)
            v->launch(t, v, &g);
        else
            cuda_portable_grouped_matmul(t, &g);
    }
}

void cuda_experts_by(cuda_table *t, experts_choice choice, const experts_args *a)
{
    experts_work w = lay_out(&t->base, a->shape, &(region){.base = a->work});
    int32_t routes = a->n_rows * MIN(a->shape.chosen, a->down->count);
    int32_t rows = choice.down ? choice.down->tile.token_rows : PORTABLE_TILE_ROWS;
    int32_t groups = MIN(a->down->count, routes);
    if (!groups)
        return;
    w.groups.tile_rows = rows;
    w.groups.most_groups = groups;
    w.groups.most_tiles =
        MIN(groups * CEIL_DIV(a->n_rows, rows), (routes + groups * (rows - 1)) / rows);
    cuda_group_rows(t, a, &w.groups, w.inputs);
    multiply_groups(t, choice.gate_up,
                    (matmul_args){a->gate_up, a->n_rows, w.inputs, w.gated, false}, &w.groups);
    multiply_groups(t, choice.down, (matmul_args){a->down, a->n_rows, w.gated, a->results, false},
                    &w.groups);
}

void cuda_experts(kernel_table *table, const experts_args *a)
{
    cuda_table *t = (cuda_table *)table;
    cuda_experts_by(t, uses_tiles(table) ? choose_for_experts(t, a) : (experts_choice){0}, a);
}
