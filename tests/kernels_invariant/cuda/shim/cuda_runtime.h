/* Stands in for the toolkit's header of this name: CUDA's additions to C++, and a twin of each
 * function in kernels_invariant/cuda/ptx.cuh. */
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>

#include "cuda_runtime_api.h"

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define UNROLL
#define UNROLL_BY(n)
#define HAS_WGMMA true

using std::max;
using std::min;

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1) noexcept
        : x(width), y(height), z(depth)
    {
    }
};
struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

/* ---- Launches ---- */

enum { cudaLaunchAttributeProgrammaticStreamSerialization, cudaLaunchAttributeClusterDimension };
enum { cudaFuncAttributeMaxDynamicSharedMemorySize };

struct cudaLaunchAttribute {
    int id;
    union {
        int programmaticStreamSerializationAllowed;
        struct {
            unsigned x, y, z;
        } clusterDim;
    } val;
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute *attrs;
    unsigned numAttrs;
};

cudaError_t cudaFuncSetAttribute(const void *kernel, int attribute, int value);
cudaError_t shim_launch(const cudaLaunchConfig_t &config, const void *kernel,
                        const std::function<void()> &body);

template <class Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Args), Args args)
{
    return shim_launch(*config, (const void *)kernel, [=] { kernel(args); });
}

/* ---- Intrinsics ---- */

/* The scheduler sets these for the thread that it is about to run. */
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

/* Where a barrier or a wait is written. */
struct source_line {
    const char *file;
    int line;
    source_line(const char *in = __builtin_FILE(), int at = __builtin_LINE()) : file(in), line(at)
    {
    }
};

void __syncthreads(source_line where = {});
void __syncwarp();
bool __any_sync(unsigned lanes, bool vote);
uint64_t shim_shuffle(uint64_t bits, unsigned from_lane);

template <class T> T __shfl_sync(unsigned /* lanes */, T value, int from_lane)
{
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = shim_shuffle(bits, from_lane % 32);
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T> T __shfl_xor_sync(unsigned lanes, T value, int flipped)
{
    return __shfl_sync(lanes, value, (int)(threadIdx.x % 32) ^ flipped);
}

template <class T> T __shfl_up_sync(unsigned lanes, T value, int distance)
{
    int lane = (int)(threadIdx.x % 32);
    return __shfl_sync(lanes, value, lane >= distance ? lane - distance : lane);
}

inline unsigned __ballot_sync(unsigned lanes, bool vote)
{
    unsigned votes = (unsigned)vote << threadIdx.x % 32;
    for (int w = 16; w >= 1; w /= 2)
        votes |= __shfl_xor_sync(lanes, votes, w);
    return votes;
}

inline int __ffs(int bits)
{
    return __builtin_ffs(bits);
}

inline int __popc(unsigned bits)
{
    return __builtin_popcount(bits);
}

/* One fibre runs at a time. Floats are left out on purpose. */
template <class T> std::enable_if_t<std::is_integral_v<T>, T> atomicAdd(T *to, T value)
{
    T old = *to;
    *to += value;
    return old;
}

/* ---- ptx.cuh ---- */

char *shared_memory();
uint32_t shared_address(const void *p);

void copy_async_or_zero(uint32_t to, const void *from, bool wanted);
void copy_async_if(uint32_t to, const void *from, bool wanted);
void copy_word_async(uint32_t to, const void *from);
void copy_commit();
void shim_copy_wait(int pending, source_line where);
template <int PENDING> void copy_wait(source_line where = {})
{
    shim_copy_wait(PENDING, where);
}

uint4 load_shared(uint32_t address);
inline float4 load_from_l2(const float4 *from)
{
    return *from;
}
void load_matrices(uint32_t r[4], uint32_t row);
void load_matrices_transposed(uint32_t r[4], uint32_t row);
void mma(float d[4], const uint32_t a[4], uint32_t b0, uint32_t b1);
uint32_t bf16_pair(float low, float high);
template <int N> void settle(float (& /* values */)[N]) {}
float widen_f16(uint16_t bits);
float2 widen_f16_pair(uint32_t pair);
uint32_t fma_bf16_pairs(uint32_t a, uint32_t b, uint32_t c);
inline uint32_t half_twice(uint32_t pair, bool high)
{
    return (high ? pair >> 16 : pair & 0xffff) * 0x10001;
}
inline uint32_t mask_and_set(uint32_t bits, uint32_t mask, uint32_t set)
{
    return (bits & mask) | set;
}

inline void let_next_kernel_start() {}
void wait_for_previous_kernel();
void prefetch_to_l2(const void *from, int bytes);

uint64_t nanoseconds();
void barrier_init(uint32_t barrier, int arrivals);
inline void publish_barriers() {}
void barrier_arrive(uint32_t barrier);
void barrier_arrive_in(int rank, uint32_t barrier);
void barrier_arrive_expecting(uint32_t barrier, int bytes);
bool barrier_passed(uint32_t barrier, uint32_t parity, source_line where = {});
void cluster_sync(source_line where = {});
void bulk_copy(uint32_t to, const void *from, int bytes, uint32_t barrier);
void bulk_multicast(uint32_t to, const void *from, int bytes, uint32_t barrier, uint16_t blocks);

template <int KEPT> void give_up_registers()
{
    __syncwarp();
}
template <int WANTED> void take_registers()
{
    __syncwarp();
}
void wgmma_fence();
void wgmma_commit();
void shim_wgmma(float (*d)[4], int fragments, uint64_t a, uint64_t b);
void shim_wgmma_wait(int pending, source_line where);
template <int N> void wgmma(float (&d)[N][4], uint64_t a, uint64_t b)
{
    shim_wgmma(d, N, a, b);
}
template <int PENDING> void wgmma_wait(source_line where = {})
{
    shim_wgmma_wait(PENDING, where);
}
template <int N> void pin(float (& /* d */)[N][4]) {}
