/* The tensor profiles' grouped matmuls: the dense kernels' main loops, on one group at a time. */
#include "kernels_invariant/cuda/experts_tiles.cuh"
#include "kernels_invariant/cuda/matmul_coded.cuh"
#include "kernels_invariant/cuda/matmul_mma.cuh"
#include "kernels_invariant/cuda/matmul_wgmma.cuh"

/* Its tokens are slots. */
struct grouped_product : product {
    tile_range range;
};

/* Which weights a block needs is not known until the kernel before it has ended. */
static grouped_product grouped_product_for(const cuda_table *t, const grouped_variant *v,
                                           const grouped_args *g)
{
    grouped_product p = {product_for(t, v->tile.name, &g->a), tile_range_for(g)};
    p.prefetching_blocks = 0;
    return p;
}

/* At most this many. */
template <int WEIGHTS> static int grouped_tiles(const grouped_product &p)
{
    return CEIL_DIV(p.weight_rows, WEIGHTS) * p.range.most_tiles;
}

/* Narrows `p` to the group that has tile `index`, and returns whether there is one. A group's tiles
 * follow one another, in the order of a dense matmul's. */
template <int WEIGHTS, int TOKENS>
DEVICE bool enter_group(grouped_product &p, int index, corner &at)
{
    int down = CEIL_DIV(p.weight_rows, WEIGHTS);
    found_group group = find_group(p.range, index / down);
    if (!group.rows)
        return false;
    p.weights += group.weights_at;
    if (p.bias)
        p.bias += group.bias_at;
    p.token_rows = group.rows;
    at = corner_of<WEIGHTS, TOKENS>(p, index - group.first_tile * down);
    at.token += group.first_slot;
    p.token_rows += group.first_slot;
    return true;
}

/* Each slot's sums go to the row of its route. */
template <int N>
DEVICE void store_results(const grouped_product &p, corner at, const float (&sums)[N][4])
{
    int output = at.weight + lane() / 4, token = at.token + lane() % 4 * 2;
    float bias[2] = {bias_at(p, 0, output), bias_at(p, 0, output + 8)};
    int routes[2 * N];
    UNROLL
    for (int i = 0, slot = token; i < 2 * N; slot += i++ % 2 ? 7 : 1)
        routes[i] = slot < p.token_rows ? p.range.groups.route_of[slot] : -1;
    UNROLL
    for (int i = 0; i < 2 * N; i++) {
        size_t first = (size_t)routes[i] * p.outputs + output;
        if (routes[i] >= 0 && output < p.outputs)
            ((float *)p.out)[first] = sums[i / 2][i % 2] + bias[0];
        if (routes[i] >= 0 && output + 8 < p.outputs)
            ((float *)p.out)[first + 8] = sums[i / 2][2 + i % 2] + bias[1];
    }
}

template <class Math, int N>
DEVICE void store_strip(const grouped_product &p, corner at, const float (&sums)[N][4])
{
    if (at.weight >= p.weight_rows)
        return;
    if (p.gated)
        store_gated<Math>(p, at, sums);
    else
        store_results(p, at, sums);
}

/* ---- On mma.sync ---- */

template <class S>
static __global__ void __launch_bounds__(S::THREADS, 1) experts_mma(grouped_product p)
{
    follow_previous_kernel();
    corner at;
    if (enter_group<S::WEIGHTS, S::TOKENS>(p, (int)blockIdx.x, at))
        multiply_at<S>(p, at);
}

template <class S>
static void launch_grouped_mma(cuda_table *t, const grouped_variant *v, const grouped_args *g)
{
    grouped_product p = grouped_product_for(t, v, g);
    launch(&t->base, p.name, experts_mma<S>,
           {dim3(grouped_tiles<S::WEIGHTS>(p)), S::THREADS, S::SHARED_BYTES}, p);
}

/* ---- On wgmma ---- */

template <class S, class Visit>
DEVICE void visit_tiles(const grouped_product &all, int first, int stride, Visit visit)
{
    for (int index = first;; index += stride) {
        grouped_product p = all;
        corner at;
        if (!enter_group<S::WEIGHTS * S::CLUSTER, S::TOKENS>(p, index, at))
            return;
        visit(p, corner_of_rank<S>(at));
    }
}

template <class S>
static __global__ void __launch_bounds__(S::THREADS, 1) experts_wgmma(grouped_product p)
{
    if constexpr (HAS_WGMMA)
        take_tiles<S>(p);
    else
        follow_previous_kernel();
}

template <class S>
static void launch_grouped_wgmma(cuda_table *t, const grouped_variant *v, const grouped_args *g)
{
    grouped_product p = grouped_product_for(t, v, g);
    t->gpu->base.wgmma_launches++;
    launch(&t->base, p.name, experts_wgmma<S>,
           resident_launch_shape<S>(t, grouped_tiles<S::WEIGHTS * S::CLUSTER>(p)), p);
}

/* ---- Streaming codes ---- */

struct grouped_codes {
    coded_product job;
    tile_range range;
};

/* Thin tiles leave registers for a third block. */
template <class S>
static __global__ void __launch_bounds__(S::THREADS, S::DOWN == 1 ? 3 : 1)
    experts_coded(grouped_codes all)
{
    follow_previous_kernel();
    grouped_product p = {all.job.p, all.range};
    corner at;
    if (!enter_group<S::WEIGHTS, S::TOKENS>(p, (int)blockIdx.x, at))
        return;
    coded_product job = all.job;
    job.p = p;
    job.w.packed = (char *)p.weights;
    multiply_stages(coded_work_at<S>(job, at, 0, CEIL_DIV(job.w.k_tiles, S::DEPTH)), p);
}

template <class S>
static void launch_grouped_codes(cuda_table *t, const grouped_variant *v, const grouped_args *g)
{
    grouped_product p = grouped_product_for(t, v, g);
    coded_product job = coded_product_for<S>(t, p.name, &g->a);
    launch_shape shape = coded_launch_shape<S>(job);
    shape.grid = dim3(grouped_tiles<S::WEIGHTS>(p));
    launch(&t->base, p.name, experts_coded<S>, shape, {job, p.range});
}

/* ---- The variants ---- */

static constexpr grouped_variant grouped(matmul_variant dense,
                                         decltype(grouped_variant::launch) launcher) noexcept
{
    constexpr char PREFIX[] = "experts-";
    grouped_variant v = {dense, launcher};
    for (size_t i = 0, n = sizeof PREFIX - 1; i < sizeof dense.name - 1; i++)
        v.tile.name[i] = i < n ? PREFIX[i] : dense.name[i - n];
    return v;
}

template <class S> constexpr grouped_variant grouped_mma() noexcept
{
    static_assert(S::SHARED_BYTES <= 96 << 10, "it must fit every GPU");
    return grouped(mma_dimensions_of<S>(), launch_grouped_mma<S>);
}

template <class S> constexpr grouped_variant grouped_wgmma() noexcept
{
    return grouped(wgmma_dimensions_of<S>(), launch_grouped_wgmma<S>);
}

template <class S> constexpr grouped_variant grouped_coded() noexcept
{
    return grouped(coded_dimensions_of<S>(), launch_grouped_codes<S>);
}

#define GROUPED_MMA(...) grouped_mma<MMA_SHAPE(__VA_ARGS__)>()
#define GROUPED_WGMMA(...) grouped_wgmma<WGMMA_SHAPE(__VA_ARGS__)>()
#define GROUPED_CODED(...) grouped_coded<CODED_SHAPE(__VA_ARGS__)>()

/* Dispatch takes the first usable one with the tokens that it wants. Those on wgmma or codes each
 * need a twin among the dense variants. An expert's k may be short, so the smaller tiles have
 * short rings: then a multiprocessor holds several blocks, and some load while others start or end.
 */
/* clang-format off */
const grouped_variant grouped_variants[] = {
    GROUPED_CODED(.weights = 64, .tokens = 16, .warps = {4, 1}, .depth = 4, .stages = 3),
    GROUPED_MMA(.weights = 32, .tokens = 16, .warps = {2, 2}, .depth = 2, .stages = 4),
    GROUPED_CODED(.weights = 128, .tokens = 64, .warps = {4, 1}, .depth = 1, .stages = 5),
    GROUPED_MMA(.weights = 64, .tokens = 64, .warps = {2, 2}, .depth = 1, .stages = 4),
    GROUPED_WGMMA(.weights = 128, .tokens = 128, .stages = 6, .cluster = 2),
    GROUPED_MMA(.weights = 128, .tokens = 128, .warps = {2, 2}, .depth = 1, .stages = 3),
};
/* clang-format on */
const size_t n_grouped_variants = COUNT_OF(grouped_variants);
