/* The matmul with k split among thread blocks. Each runs an invariant kernel's main loop over its
 * part of k, into the scratch memory; a second kernel adds the parts and applies the epilogue. */
#include "kernels_fast/cuda/approximate.cuh"
#include "kernels_fast/cuda/parts.cuh"
#include "kernels_invariant/cuda/matmul_mma.cuh"
#include "kernels_invariant/cuda/matmul_wgmma.cuh"

template <class Shape> struct approximating : Shape {
    using math = approximate_math;
};

/* Part blockIdx.y of gridDim.y. */
DEVICE product own_part(product p)
{
    int first = (int)(blockIdx.y * p.k_tiles / gridDim.y);
    p.k_tiles = (int)((blockIdx.y + 1) * p.k_tiles / gridDim.y) - first;
    p.weights += (size_t)first * TILE_BYTES;
    p.tokens += (size_t)first * TILE_BYTES;
    p.out = (float *)p.out + (size_t)blockIdx.y * p.token_rows * p.weight_rows;
    return p;
}

template <class S> static __global__ void __launch_bounds__(S::THREADS, 1) split_mma(product p)
{
    multiply_block<S>(own_part(p));
}

/* The largest tiles have no registers to spare for a part's bounds, and are never split. */
template <class S> static __global__ void __launch_bounds__(S::THREADS, 1) split_wgmma(product p)
{
    if constexpr (HAS_WGMMA)
        take_tiles<S>(S::MOVES_REGISTERS ? p : own_part(p));
    else
        follow_previous_kernel();
}

struct reduction {
    product p;
    const float *parts;
    int ways;
};

constexpr int REDUCTION_THREADS = 128;

DEVICE float sum_of_parts(const reduction &r, int token, int packed_row)
{
    float sum = 0.0f;
    UNROLL
    for (int way = 0; way < MOST_K_WAYS; way++)
        if (way < r.ways)
            sum += r.parts[((size_t)way * r.p.token_rows + token) * r.p.weight_rows + packed_row];
    return sum;
}

/* Grid: tokens, outputs. An operand's columns past the last are zero, up to a whole tile. */
static __global__ void __launch_bounds__(REDUCTION_THREADS) add_parts(reduction r)
{
    follow_previous_kernel();
    const product &p = r.p;
    int token = (int)blockIdx.x, output = (int)(blockIdx.y * REDUCTION_THREADS + threadIdx.x);
    if (p.gated && output < p.weight_rows / 2) {
        int gate_row = output / 8 * 16 + output % 8;
        float gate[] = {sum_of_parts(r, token, gate_row) + bias_at(p, 0, output)};
        float up[] = {sum_of_parts(r, token, gate_row + 8) + bias_at(p, 1, output)};
        apply_gates<approximate_math>(p.rule, gate, up);
        ((uint16_t *)p.out)[tiled_index(p.outputs, token, output)] =
            output < p.outputs ? (uint16_t)bf16_pair(gate[0], 0.0f) : 0;
    } else if (!p.gated && output < p.outputs) {
        float *out = (float *)p.out + (size_t)token * p.outputs + output;
        float y = sum_of_parts(r, token, output) + bias_at(p, 0, output);
        *out = p.accumulate ? *out + y : y;
    }
}

void launch_sum_of_parts(cuda_table *t, const product &p, int ways)
{
    dim3 grid(p.token_rows, CEIL_DIV(p.outputs, REDUCTION_THREADS));
    launch(&t->base, "the sum of a split matmul", add_parts, {grid, REDUCTION_THREADS},
           {p, (const float *)t->scratch, ways});
}

static void launch_parts(cuda_table *t, void (*kernel)(product), launch_shape shape,
                         const product &p, int ways)
{
    if (ways == 1) {
        launch(&t->base, p.name, kernel, shape, p);
        return;
    }
    shape.grid.y = ways;
    launch(&t->base, p.name, kernel, shape, bare_product(t, p, ways));
    launch_sum_of_parts(t, p, ways);
}

template <class S> static void launch_split_mma(cuda_table *t, const matmul_args *a, int ways)
{
    product p = product_for(t, "the fast matmul on mma.sync", a);
    launch_parts(t, split_mma<approximating<S>>, mma_launch_shape<S>(p), p, ways);
}

template <class S> static void launch_split_wgmma(cuda_table *t, const matmul_args *a, int ways)
{
    product p = product_for(t, "the fast matmul on wgmma", a);
    t->gpu->base.wgmma_launches++;
    launch_parts(t, split_wgmma<approximating<S>>, wgmma_launch_shape<S>(t, p), p, ways);
}

template <class S> constexpr split_variant on_mma() noexcept
{
    return {S::WEIGHTS, S::TOKENS, S::SHARED_BYTES, 1, false, MOST_K_WAYS, launch_split_mma<S>};
}

template <class S> constexpr split_variant on_wgmma() noexcept
{
    int ways = S::MOVES_REGISTERS ? 1 : MOST_K_WAYS;
    return {S::WEIGHTS, S::TOKENS, S::SHARED_BYTES, S::CLUSTER, true, ways, launch_split_wgmma<S>};
}

#define SPLIT_MMA(...) on_mma<MMA_SHAPE(__VA_ARGS__)>()
#define SPLIT_WGMMA(...) on_wgmma<WGMMA_SHAPE(__VA_ARGS__)>()

/* Each has a twin among the invariant variants, whose check at start-up covers its main loop. */
/* clang-format off */
const split_variant split_variants[] = {
    SPLIT_MMA(.weights = 64, .tokens = 32, .warps = {4, 2}, .depth = 2, .stages = 4),
    SPLIT_WGMMA(.weights = 64, .tokens = 64, .stages = 7, .cluster = 1),
    SPLIT_WGMMA(.weights = 64, .tokens = 64, .stages = 7, .cluster = 2),
    SPLIT_WGMMA(.weights = 64, .tokens = 128, .stages = 9, .cluster = 2),
    SPLIT_WGMMA(.weights = 128, .tokens = 128, .stages = 6, .cluster = 1),
    SPLIT_WGMMA(.weights = 128, .tokens = 128, .stages = 6, .cluster = 2),
    SPLIT_WGMMA(.weights = 128, .tokens = 256, .stages = 4, .cluster = 1),
    SPLIT_WGMMA(.weights = 128, .tokens = 256, .stages = 4, .cluster = 2),
    SPLIT_MMA(.weights = 64, .tokens = 64, .warps = {2, 4}, .depth = 2, .stages = 3),
};
/* clang-format on */
const size_t n_split_variants = COUNT_OF(split_variants);
