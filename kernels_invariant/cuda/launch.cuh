/* What every kernel and launcher uses.
 *
 * From sm_90 on, a kernel starts while the one before it still runs, which hides the gap between
 * launches. So each thread must call follow_previous_kernel, or wait_for_previous_kernel, before
 * it ends, and before it touches global memory that a kernel still running might write or read. */
#pragma once

#include "kernels_invariant/cuda/ptx.cuh"

#include "kernels_invariant/cuda/entries.h"

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = ~0u;

DEVICE int lane()
{
    return (int)(threadIdx.x % WARP);
}

DEVICE int warp()
{
    return (int)(threadIdx.x / WARP);
}

DEVICE void follow_previous_kernel()
{
    let_next_kernel_start();
    wait_for_previous_kernel();
}

/* The contract's tree: for w = 16 down to 1, lane j adds lane j + w. Addition commutes, so every
 * lane ends with lane 0's bits. */
template <class T> DEVICE T warp_sum(T value)
{
    UNROLL
    for (int w = WARP / 2; w >= 1; w /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, w);
    return value;
}

/* Over each run of `width` lanes. No value may be a NaN. */
template <class T> DEVICE T warp_max(T value, int width = WARP)
{
    UNROLL
    for (int w = width / 2; w >= 1; w /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, w));
    return value;
}

/* The last of spans `low` to `high` - 1 for which `starts_by` holds; it must for the first. */
template <class Test> DEVICE int last_span_that(int low, int high, Test starts_by)
{
    while (high - low > 1) {
        int middle = (low + high) / 2;
        (starts_by(middle) ? low : high) = middle;
    }
    return low;
}

/* For the span's row of that number. */
DEVICE int last_key_of(const attention_args &a, const row_span &span, int row)
{
    return span.first_position + (a.both_ways ? span.n_rows - 1 : row);
}

DEVICE void store_embedded(const embed_args &a, size_t at, float value)
{
    a.out[at] = a.accumulate ? a.out[at] + value : value;
}

struct launch_shape {
    dim3 grid;
    int threads;
    int shared_bytes = 0;
    int cluster = 1;
    /* Between one kernel's launches. It is then allowed the most, since a recorded graph may hold a
     * launch that needs more than the last. */
    bool shared_bytes_vary = false;
};

/* A power of two from two warps to `most`, that gives each thread about `each` of the items. */
static inline int threads_for(int items, int each, int most)
{
    int threads = 2 * WARP;
    while (threads < most && threads * each < items)
        threads *= 2;
    return threads;
}

/* Queues a kernel. An empty grid is no work. */
template <class Args>
static void launch(kernel_table *t, const char *name, void (*kernel)(Args), launch_shape shape,
                   const Args &args)
{
    constexpr int SHARED_BYTES_UNASKED = 48 << 10;
    cuda_device *gpu = ((cuda_table *)t)->gpu;
    if (!shape.grid.x || !shape.grid.y || !shape.grid.z || !cuda_enter(gpu))
        return;
    if (shape.shared_bytes > SHARED_BYTES_UNASKED &&
        !cuda_ok(
            gpu,
            cudaFuncSetAttribute((const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 shape.shared_bytes_vary ? gpu->shared_bytes : shape.shared_bytes),
            name))
        return;
    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config = {};
    config.gridDim = shape.grid;
    config.blockDim = dim3(shape.threads);
    config.dynamicSmemBytes = shape.shared_bytes;
    config.stream = gpu->stream;
    config.attrs = attributes;
    if (gpu->base.capability >= 90 && !(gpu->without & WITHOUT_OVERLAP)) {
        attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (shape.cluster > 1) {
        attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
        attributes[config.numAttrs++].val.clusterDim = {(unsigned)shape.cluster, 1, 1};
    }
    if (cuda_ok(gpu, cudaLaunchKernelEx(&config, kernel, args), name))
        cuda_note_launch(gpu, name, (long)shape.grid.x * shape.grid.y * shape.grid.z);
}
