/* The tensor profiles' matmul variants, and the bare instruction for the self-test. */
#include "kernels_invariant/cuda/matmul_mma.cuh"
#include "kernels_invariant/cuda/matmul_wgmma.cuh"

#define MMA(weights, tokens, warps_down, warps_across, depth, stages)                              \
    mma_variant<mma_shape<(weights), (tokens), (warps_down), (warps_across), (depth), (stages)>>(  \
        "mma-" #weights "x" #tokens "-w" #warps_down "x" #warps_across "-d" #depth "-s" #stages)
#define WGMMA(weights, tokens, stages, cluster)                                                    \
    wgmma_variant<wgmma_shape<(weights), (tokens), (stages), (cluster)>>(                          \
        "wgmma-" #weights "x" #tokens "-s" #stages "-c" #cluster)

[[maybe_unused]] static constexpr matmul_variant candidate(matmul_variant v) noexcept
{
    v.candidate = true;
    return v;
}

/* Dispatch, the self-test and the sweep all read this list. Between equals, the earlier is chosen.
 * Up to 96 KiB of stages fit every GPU, and let an H100 hold the next kernel's block as well. */
/* clang-format off */
const matmul_variant matmul_variants[] = {
    MMA(32, 8, 2, 1, 4, 4),
    MMA(32, 16, 2, 2, 4, 4),
    MMA(32, 32, 2, 4, 2, 6),
    MMA(64, 32, 4, 2, 2, 4),
    WGMMA(64, 64, 7, 1),
    WGMMA(64, 64, 7, 2),
    WGMMA(64, 128, 9, 2),
    WGMMA(128, 128, 6, 1),
    WGMMA(128, 128, 6, 2),
    WGMMA(128, 256, 4, 1),
    WGMMA(128, 256, 4, 2),
    MMA(64, 64, 2, 4, 2, 3),
    MMA(64, 128, 2, 4, 1, 4),
    MMA(128, 128, 2, 2, 1, 3),
    MMA(128, 256, 2, 4, 1, 3),
#ifdef VERBATIM_SWEEP
    candidate(MMA(16, 8, 1, 1, 4, 4)),
    candidate(MMA(32, 8, 2, 1, 2, 8)),
    candidate(MMA(32, 8, 2, 1, 4, 8)),
    candidate(MMA(64, 8, 4, 1, 2, 4)),
    candidate(MMA(64, 16, 4, 2, 2, 4)),
    candidate(MMA(32, 32, 2, 4, 4, 6)),
    candidate(MMA(128, 32, 4, 2, 1, 5)),
    candidate(MMA(32, 64, 2, 4, 2, 4)),
    candidate(MMA(128, 64, 4, 2, 1, 4)),
    candidate(MMA(128, 128, 2, 4, 1, 3)),
    candidate(MMA(128, 256, 2, 4, 1, 4)),
    candidate(WGMMA(64, 64, 13, 1)),
    candidate(WGMMA(64, 64, 13, 2)),
    candidate(WGMMA(64, 64, 7, 4)),
    candidate(WGMMA(64, 128, 9, 4)),
    candidate(WGMMA(128, 64, 9, 1)),
    candidate(WGMMA(128, 128, 3, 2)),
#endif
};
/* clang-format on */
const size_t n_matmul_variants = COUNT_OF(matmul_variants);
static_assert(COUNT_OF(matmul_variants) <= MAX_MATMUL_VARIANTS);

static __global__ void tensor_steps(step_case *cases)
{
    follow_previous_kernel();
    step_case &mine = cases[blockIdx.x];
    int row = lane() / 4, column = lane() % 4 * 2;
    uint32_t a[4], b[2];
    float d[4];
    UNROLL
    for (int i = 0; i < 4; i++) {
        memcpy(&a[i], &mine.a[row + i % 2 * 8][column + i / 2 * 8], 4);
        memcpy(&b[i / 2], &mine.b[row][column + i / 2 * 8], 4);
        d[i] = mine.c[row + i / 2 * 8][column + i % 2];
    }
    mma(d, a, b[0], b[1]);
    UNROLL
    for (int i = 0; i < 4; i++)
        mine.d[row + i / 2 * 8][column + i % 2] = d[i];
}

void cuda_run_steps(cuda_table *t, step_case *cases, int count)
{
    launch(&t->base, "the tensor-core step", tensor_steps, {dim3(count), WARP}, cases);
}
