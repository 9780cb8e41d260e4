/* Each PTX instruction that the kernels use, once, under a name. A host compiler gets none of
 * them: there the SIMT shim's <cuda_runtime.h> supplies twins with the same names.
 *
 * Shared memory is addressed in 32 bits. In a fragment, lane l holds rows l / 4 and l / 4 + 8, and
 * columns 2 (l % 4) and the next. */
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>

#define DEVICE static __device__ __forceinline__

#ifdef __CUDACC__

#define UNROLL _Pragma("unroll")
#define UNROLL_BY(n) PRAGMA(unroll n)
#define PRAGMA(words) _Pragma(#words)

/* By the architecture being compiled. */
#if __CUDA_ARCH__ >= 900
#define ON_SM90(...) __VA_ARGS__
#else
#define ON_SM90(...)
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HAS_WGMMA true
#else
#define HAS_WGMMA false
#endif

/* The block's shared memory, whose size the launch gives. No kernel has any other. */
DEVICE char *shared_memory()
{
    extern __shared__ __align__(1024) char memory[];
    return memory;
}

DEVICE uint32_t shared_address(const void *p)
{
    return (uint32_t)__cvta_generic_to_shared(p);
}

/* ---- Every architecture ---- */

/* Starts a copy of 16 bytes, if it is `wanted`. That takes a predicate, and no branch. */
DEVICE void copy_async_if(uint32_t to, const void *from, bool wanted)
{
    asm volatile("{ .reg .pred wanted; setp.ne.b32 wanted, %2, 0;"
                 "@wanted cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(to),
                 "l"(from), "r"((int)wanted)
                 : "memory");
}

/* The same, but one that is not wanted writes zeros. */
DEVICE void copy_async_or_zero(uint32_t to, const void *from, bool wanted)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(wanted ? 16 : 0)
                 : "memory");
}

/* Starts a copy of 4 bytes. */
DEVICE void copy_word_async(uint32_t to, const void *from)
{
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

/* Closes a group of this thread's copies. */
DEVICE void copy_commit()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Returns once all but this thread's last PENDING groups have landed. */
template <int PENDING> DEVICE void copy_wait()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* 16 bytes. */
DEVICE uint4 load_shared(uint32_t address)
{
    uint4 r;
    asm volatile("ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
                 : "r"(address)
                 : "memory");
    return r;
}

/* From global memory, and never from a copy in L1. */
DEVICE float4 load_from_l2(const float4 *from)
{
    return __ldcg(from);
}

/* Four 8 x 8 matrices of 16-bit values. Lane l names row l % 8 of matrix l / 8. */
DEVICE void load_matrices(uint32_t r[4], uint32_t row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
}

DEVICE void load_matrices_transposed(uint32_t r[4], uint32_t row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
}

#define FRAGMENT(d) "+f"((d)[0]), "+f"((d)[1]), "+f"((d)[2]), "+f"((d)[3])

/* d[16][8] += a[16][16] . b[8][16], in bf16: the tensor-core step. `a` is rows 0-7 and then 8-15
 * for k 0-7, and the same for k 8-15; b0 is k 0-7. */
DEVICE void mma(float d[4], const uint32_t a[4], uint32_t b0, uint32_t b1)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : FRAGMENT(d)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* Rounds to nearest even; a NaN gives 0x7fff. */
DEVICE uint32_t bf16_pair(float low, float high)
{
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* No instruction: has the values computed by here, and not later, where each is first used. */
template <int N> DEVICE void settle(float (&values)[N])
{
    UNROLL
    for (int i = 0; i < N; i++)
        asm volatile("" : "+f"(values[i]));
}

/* Exact. */
DEVICE float widen_f16(uint16_t bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

/* Of the low half, and of the high. */
DEVICE float2 widen_f16_pair(uint32_t pair)
{
    float2 values;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;"
        "cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(values.x), "=f"(values.y)
        : "r"(pair));
    return values;
}

/* a x b + c in each half, rounded once to nearest even. Subnormals are kept. */
DEVICE uint32_t fma_bf16_pairs(uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t d;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
    return d;
}

/* The low half or the high, in both. It is free as an operand of the above. */
DEVICE uint32_t half_twice(uint32_t pair, bool high)
{
    uint32_t lows, highs;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;"
        "mov.b32 %0, {low, low}; mov.b32 %1, {high, high}; }"
        : "=r"(lows), "=r"(highs)
        : "r"(pair));
    return high ? highs : lows;
}

/* (bits & mask) | set. With two constants, the compiler would make two instructions of it. */
DEVICE uint32_t mask_and_set(uint32_t bits, uint32_t mask, uint32_t set)
{
    uint32_t d;
    asm("lop3.b32 %0, %1, %2, %3, (0xf0 & 0xcc) | 0xaa;"
        : "=r"(d)
        : "r"(bits), "r"(mask), "r"(set));
    return d;
}

/* ---- From sm_90 on; before it, kernels never overlap and these do nothing ---- */

DEVICE void let_next_kernel_start()
{
    ON_SM90(asm volatile("griddepcontrol.launch_dependents;");)
}

/* Returns once the kernel before has ended, and its writes can be seen. */
DEVICE void wait_for_previous_kernel()
{
    ON_SM90(asm volatile("griddepcontrol.wait;" :: : "memory");)
}

DEVICE void prefetch_to_l2([[maybe_unused]] const void *from, [[maybe_unused]] int bytes)
{
    ON_SM90(asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));)
}

/* ---- Only where HAS_WGMMA ---- */

DEVICE uint64_t nanoseconds()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

DEVICE void barrier_init(uint32_t barrier, int arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

/* Lets the copy engine and the rest of the cluster see new barriers, after the next sync. */
DEVICE void publish_barriers()
{
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::
                     : "memory");
}

DEVICE void barrier_arrive(uint32_t barrier)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/* Arrives at the barrier of the same address in block `rank` of the cluster. */
DEVICE void barrier_arrive_in(int rank, uint32_t barrier)
{
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier),
                 "r"(rank)
                 : "memory");
}

/* Arrives, and holds the phase open until bulk copies have brought `bytes`. */
DEVICE void barrier_arrive_expecting(uint32_t barrier, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

/* Waits a short while, and says whether the phase of that parity is over. On a new barrier,
 * parity 1 is. */
DEVICE bool barrier_passed(uint32_t barrier, uint32_t parity)
{
    uint32_t passed;
    asm volatile("{ .reg .pred over; mbarrier.try_wait.parity.shared::cta.b64 over, [%1], %2;"
                 "selp.b32 %0, 1, 0, over; }"
                 : "=r"(passed)
                 : "r"(barrier), "r"(parity)
                 : "memory");
    return passed;
}

DEVICE void cluster_sync()
{
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

DEVICE void bulk_copy(uint32_t to, const void *from, int bytes, uint32_t barrier)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
}

/* Lands at the same address, and counts at the same barrier, in each block of the mask. */
DEVICE void bulk_multicast(uint32_t to, const void *from, int bytes, uint32_t barrier,
                           uint16_t blocks)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1], %2, [%3], %4;" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier), "h"(blocks)
                 : "memory");
}

/* Each sets the registers of every thread of four warps. Taking waits until others have given. */
template <int KEPT> DEVICE void give_up_registers()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(KEPT));
}

template <int WANTED> DEVICE void take_registers()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(WANTED));
}

DEVICE void wgmma_fence()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> DEVICE void wgmma_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* No instruction: keeps the compiler from moving a use of the sums across a fence or a wait. */
template <int N> DEVICE void pin(float (&d)[N][4])
{
    UNROLL
    for (int i = 0; i < N; i++)
        asm volatile("" : FRAGMENT(d[i])::"memory");
}

/* d += a[64][16] . b[8 N][16], by four warps, in the background. Both are in shared memory, named
 * by descriptors. Warp w has rows 16 w on of a; d[j] is mma's d for rows 8 j on of b. */
#define FRAGMENTS_4(i)                                                                             \
    FRAGMENT(d[i]), FRAGMENT(d[(i) + 1]), FRAGMENT(d[(i) + 2]), FRAGMENT(d[(i) + 3])
#define FRAGMENTS_8(i) FRAGMENTS_4(i), FRAGMENTS_4((i) + 4)
#define FRAGMENTS_16(i) FRAGMENTS_8(i), FRAGMENTS_8((i) + 8)
#define FRAGMENTS_32(i) FRAGMENTS_16(i), FRAGMENTS_16((i) + 16)
#define TEN(t)                                                                                     \
    "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9,"
#define FIRST_30 TEN() TEN(1) TEN(2)
#define FIRST_60 FIRST_30 TEN(3) TEN(4) TEN(5)
#define FIRST_120 FIRST_60 TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)
#define DEFINE_WGMMA(N, SHAPE, OPERANDS)                                                           \
    DEVICE void wgmma(float (&d)[N][4], uint64_t a, uint64_t b)                                    \
    {                                                                                              \
        asm volatile("wgmma.mma_async.sync.aligned." SHAPE ".f32.bf16.bf16 {" OPERANDS             \
                     ", 1, 1, 1, 0, 0;"                                                            \
                     : FRAGMENTS_##N(0)                                                            \
                     : "l"(a), "l"(b));                                                            \
    }
DEFINE_WGMMA(8, "m64n64k16", FIRST_30 "%30,%31}, %32, %33")
DEFINE_WGMMA(16, "m64n128k16", FIRST_60 "%60,%61,%62,%63}, %64, %65")
DEFINE_WGMMA(32, "m64n256k16", FIRST_120 "%120,%121,%122,%123,%124,%125,%126,%127}, %128, %129")

#endif
