/* The inside of a CUDA device, for the code that launches kernels on it. */
#pragma once

#include <cuda_runtime_api.h>

#include "base/device/device.h"

typedef struct graph_cache graph_cache;
typedef struct kernel_times kernel_times;

/* What VERBATIM_CUDA_WITHOUT can turn off, to find the cause of a fault. None changes a bit. */
enum {
    WITHOUT_WGMMA = 1 << 0,
    WITHOUT_OVERLAP = 1 << 1,
    WITHOUT_GRAPHS = 1 << 2,
    WITHOUT_CLUSTERS = 1 << 3
};

typedef struct {
    device base;
    int index;
    int multiprocessors;
    int shared_bytes; /* the most that one thread block may have */
    unsigned without;
    uint64_t unfit_variants; /* the kernels' own: those that their self-test ruled out here */
    cudaStream_t stream;
    cudaEvent_t marks[DEVICE_MARKS];
    graph_cache *graphs;
    kernel_times *times; /* NULL unless VERBATIM_CUDA_TIMES is set */
    /* Host memory where a kernel puts its name when it gives up on a barrier. `wait` fails while
     * one is there. */
    const char **stalled;
    diag failure; /* the first; its code is OK until then */

    /* In a group, where to wait for one stream might be to wait for another GPU that has failed. */
    void (*drain)(void *group);
    void *group;
    bool abandoned; /* the group has failed, and freeing its memory might never return */
} cuda_device;

/* Follows each launch. `name` must outlast the device. */
void cuda_note_launch(cuda_device *d, const char *name, long blocks);

/* Whether `result` is success. If not, and nothing has failed before, keeps it for `wait` to
 * report, blamed on `what`. */
bool cuda_ok(cuda_device *d, cudaError_t result, const char *what);

/* Makes `d` the calling thread's GPU. False once it has failed, and then no work may be queued. */
bool cuda_enter(cuda_device *d);

/* What `wait` reports, once the work has ended: the first failure, or else a stall. */
status cuda_verdict(const cuda_device *d, diag *err);
