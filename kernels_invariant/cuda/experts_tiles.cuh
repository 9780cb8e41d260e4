/* How a thread block of a grouped matmul finds its group. */
#pragma once

#include "kernels_invariant/cuda/launch.cuh"

#include "kernels_invariant/cuda/experts.h"

/* The tiles of tokens that one launch takes. They are counted from its first. */
struct tile_range {
    expert_groups groups;
    int first_rank, end_rank;
    int most_tiles;
    size_t stride; /* of the matrix */
    int biases;    /* of each member */
    bool widened;
};

static inline tile_range tile_range_for(const grouped_args *g)
{
    const matrix *m = g->a.weights;
    int most = (g->end_rank - g->first_rank) * CEIL_DIV(g->a.n_rows, g->groups.tile_rows);
    return {g->groups,   g->first_rank,
            g->end_rank, MIN(most, g->groups.most_tiles),
            m->stride,   m->outputs * (m->gated ? 2 : 1),
            g->widened};
}

struct found_group {
    int first_slot, rows; /* no rows for a tile past the last */
    int first_tile;
    size_t weights_at; /* bytes into the matrix */
    int bias_at;       /* values into its biases, which widening leaves where they are */
};

DEVICE found_group find_group(const tile_range &range, int tile)
{
    int first = range.first_rank ? range.groups.of_rank[range.first_rank].first_tile : 0;
    if (first + tile >= range.groups.most_tiles)
        return {};
    expert_group group = range.groups.of_tile[first + tile];
    return {group.first_slot, group.rank < range.end_rank ? group.rows : 0,
            group.first_tile - first,
            (range.widened ? group.rank - range.first_rank : group.member) * range.stride,
            group.member * range.biases};
}
