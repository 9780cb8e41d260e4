/* The inside of a CUDA device, for the code that launches kernels on it. */
#pragma once

#include <cuda_runtime_api.h>

#include "base/device/device.h"

typedef struct graph_cache graph_cache;

typedef struct {
    device base;
    int index;
    int multiprocessors;
    int shared_bytes; /* the most that one thread block may have */
    cudaStream_t stream;
    cudaEvent_t marks[DEVICE_MARKS];
    graph_cache *graphs;
    /* Host memory that a kernel sets when it gives up on a barrier. `wait` fails while it is set.
     */
    int32_t *stalled;
    diag failure; /* the first; its code is OK until then */
} cuda_device;

/* Whether `result` is success. If not, and nothing has failed before, keeps it for `wait` to
 * report, blamed on `what`. */
bool cuda_ok(cuda_device *d, cudaError_t result, const char *what);

/* Makes `d` the calling thread's GPU. False once it has failed, and then no work may be queued. */
bool cuda_enter(cuda_device *d);
