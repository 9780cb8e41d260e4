/* portable-1's grouped matmul. */
#include "kernels_invariant/cuda/experts_tiles.cuh"
#include "kernels_invariant/cuda/matmul_portable.cuh"

static_assert(PORTABLE_TILE_ROWS == PORTABLE_ROWS);

struct grouped_panels {
    panel_product p;
    tile_range range;
};

template <dtype TYPE>
static __global__ void __launch_bounds__(CHUNK_WARPS *WARP) experts_portable(grouped_panels job)
{
    follow_previous_kernel();
    found_group group = find_group(job.range, (int)blockIdx.x);
    if (!group.rows)
        return;
    panel_product p = job.p;
    p.m.packed = (char *)p.m.packed + group.weights_at;
    if (p.m.bias)
        p.m.bias += group.bias_at;
    p.a.n_rows = group.first_slot + group.rows;
    p.first_row = group.first_slot + ((int)blockIdx.x - group.first_tile) * PORTABLE_ROWS;
    p.panel = (int)blockIdx.y;
    multiply_panel<TYPE, PORTABLE_ROWS>(p);
}

void cuda_portable_grouped_matmul(cuda_table *t, const grouped_args *g)
{
    const matrix *m = g->a.weights;
    auto kernel = m->format.type == DTYPE_BF16  ? experts_portable<DTYPE_BF16>
                  : m->format.type == DTYPE_F16 ? experts_portable<DTYPE_F16>
                                                : experts_portable<DTYPE_F32>;
    tile_range range = tile_range_for(g);
    launch(&t->base, "experts", kernel, panel_launch_shape(range.most_tiles, m),
           {{*m, g->a, m->gated ? nullptr : g->groups.route_of, 0, 0}, range});
}
