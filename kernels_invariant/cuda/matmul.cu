/* The tensor profiles' matmul variants, and the bare instruction for the self-test. */
#include "kernels_invariant/cuda/matmul_mma.cuh"
#include "kernels_invariant/cuda/matmul_wgmma.cuh"

#define MMA(...) mma_variant<MMA_SHAPE(__VA_ARGS__)>()
#define WGMMA(...) wgmma_variant<WGMMA_SHAPE(__VA_ARGS__)>()

[[maybe_unused]] static constexpr matmul_variant candidate(matmul_variant v) noexcept
{
    v.candidate = true;
    return v;
}

/* Dispatch, the self-test and the sweep all read this list. Between equals, the earlier is chosen.
 * Up to 96 KiB of stages fit every GPU, and let an H100 hold the next kernel's block as well. */
/* clang-format off */
const matmul_variant matmul_variants[] = {
    MMA(.weights = 32, .tokens = 8, .warps = {2, 1}, .depth = 4, .stages = 4),
    MMA(.weights = 32, .tokens = 16, .warps = {2, 2}, .depth = 4, .stages = 4),
    MMA(.weights = 32, .tokens = 32, .warps = {2, 4}, .depth = 2, .stages = 6),
    MMA(.weights = 64, .tokens = 32, .warps = {4, 2}, .depth = 2, .stages = 4),
    WGMMA(.weights = 64, .tokens = 64, .stages = 7, .cluster = 1),
    WGMMA(.weights = 64, .tokens = 64, .stages = 7, .cluster = 2),
    WGMMA(.weights = 64, .tokens = 128, .stages = 9, .cluster = 2),
    WGMMA(.weights = 128, .tokens = 128, .stages = 6, .cluster = 1),
    WGMMA(.weights = 128, .tokens = 128, .stages = 6, .cluster = 2),
    WGMMA(.weights = 128, .tokens = 256, .stages = 4, .cluster = 1),
    WGMMA(.weights = 128, .tokens = 256, .stages = 4, .cluster = 2),
    MMA(.weights = 64, .tokens = 64, .warps = {2, 4}, .depth = 2, .stages = 3),
    MMA(.weights = 64, .tokens = 128, .warps = {2, 4}, .depth = 1, .stages = 4),
    MMA(.weights = 128, .tokens = 128, .warps = {2, 2}, .depth = 1, .stages = 3),
    MMA(.weights = 128, .tokens = 256, .warps = {2, 4}, .depth = 1, .stages = 3),
#ifdef VERBATIM_SWEEP
    candidate(MMA(.weights = 16, .tokens = 8, .warps = {1, 1}, .depth = 4, .stages = 4)),
    candidate(MMA(.weights = 32, .tokens = 8, .warps = {2, 1}, .depth = 2, .stages = 8)),
    candidate(MMA(.weights = 32, .tokens = 8, .warps = {2, 1}, .depth = 4, .stages = 8)),
    candidate(MMA(.weights = 64, .tokens = 8, .warps = {4, 1}, .depth = 2, .stages = 4)),
    candidate(MMA(.weights = 64, .tokens = 16, .warps = {4, 2}, .depth = 2, .stages = 4)),
    candidate(MMA(.weights = 32, .tokens = 32, .warps = {2, 4}, .depth = 4, .stages = 6)),
    candidate(MMA(.weights = 128, .tokens = 32, .warps = {4, 2}, .depth = 1, .stages = 5)),
    candidate(MMA(.weights = 32, .tokens = 64, .warps = {2, 4}, .depth = 2, .stages = 4)),
    candidate(MMA(.weights = 128, .tokens = 64, .warps = {4, 2}, .depth = 1, .stages = 4)),
    candidate(MMA(.weights = 128, .tokens = 128, .warps = {2, 4}, .depth = 1, .stages = 3)),
    candidate(MMA(.weights = 128, .tokens = 256, .warps = {2, 4}, .depth = 1, .stages = 4)),
    candidate(WGMMA(.weights = 64, .tokens = 64, .stages = 13, .cluster = 1)),
    candidate(WGMMA(.weights = 64, .tokens = 64, .stages = 13, .cluster = 2)),
    candidate(WGMMA(.weights = 64, .tokens = 64, .stages = 7, .cluster = 4)),
    candidate(WGMMA(.weights = 64, .tokens = 128, .stages = 9, .cluster = 4)),
    candidate(WGMMA(.weights = 128, .tokens = 64, .stages = 9, .cluster = 1)),
    candidate(WGMMA(.weights = 128, .tokens = 128, .stages = 3, .cluster = 2)),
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
