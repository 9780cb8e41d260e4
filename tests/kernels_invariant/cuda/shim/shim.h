/* The SIMT shim: a simulated GPU, on which the product's .cu files and CUDA device code run as they
 * are. It checks their logic against one reading of the PTX manual, and says nothing of speed.
 *
 * It is as unkind as the manual allows. Each warp runs until it blocks, in an order that changes
 * from block to block. Memory starts as NaNs. An asynchronous copy spoils its target at once, and
 * lands only when waited for; so does work on streams, which take turns at random. What would be
 * undefined on a GPU ends the process with a message and the status SHIM_EXIT. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SHIM_EXIT = 70, SHIM_MAX_WAITS = 64 };

/* A program takes these from the environment, as named. A test may set them directly. */
typedef struct {
    /* VERBATIM_SHIM_GPU: 90 by default, for sm_90. */
    int capability;
    /* VERBATIM_SHIM_MIB: device memory. */
    size_t memory;
    /* VERBATIM_SHIM_FAULT, or "" for none:
     *   no-driver, old-driver, no-gpu   what the machine lacks
     *   mma, wgmma, shuffle             that instruction gets some low bits wrong
     *   signed, normalised, flushed,    tensor cores follow that alternative of a corner rule
     *   lost, wraps, saturates
     *   ldmatrix                        it swaps two values
     *   bf16-fma                        it flushes subnormal results
     *   long-wgmma                      one element goes wrong, in more products than any case
     *                                   of the self-test has
     *   long-crash                      the kernel crashes there instead
     *   stall                           bulk copies never land
     *   hang                            a kernel that uses wgmma never ends
     *   crash                           a kernel that uses wgmma crashes
     *   cluster                         a kernel crashes if its blocks form clusters
     *   overlap                         a kernel crashes if it may start before the last has ended
     *   graph                           a kernel crashes in the first graph that is launched
     *   late-crash, late-hang           half-way through the third graph that the GPU launches
     *   no-nccl, old-nccl               what the machine lacks
     *   nccl-init                       NCCL cannot connect the GPUs
     *   nccl-flip                       it gets a bit wrong
     *   nccl-lost, nccl-stuck           from the third graph on, its gathers never end, with an
     *                                   asynchronous error or without
     * Under CUDA_LAUNCH_BLOCKING, as on a GPU, a launch waits for its kernel. */
    const char *fault;
    /* Turns the order of warps round. */
    bool reversed;
    /* The entry of shim_seen.waits that does nothing, as if its line were deleted; or -1. */
    int dropped_wait;
    /* VERBATIM_SHIM_GPUS: how many there are. With several, only the last has the fault, and each
     * one's memory is out of reach of the others and of the host. */
    int gpus;
    /* VERBATIM_SHIM_LAST_GPU: the last one's capability, if it is not 0. */
    int last_capability;
} shim_settings;

typedef struct {
    long kernels, graphs_recorded, graphs_launched, graphs_alive, all_gathers, comms_alive;
    /* Each line of source with a barrier or a wait that has run so far. One that serves
     * mbarriers of different counts has an entry for each. */
    struct {
        const char *file;
        int line, arrivals;
    } waits[SHIM_MAX_WAITS];
    int n_waits;
} shim_record;

extern shim_settings shim;
extern shim_record shim_seen;

#ifdef __cplusplus
}
#endif
