#include "base/device/cuda_stream.h"

bool cuda_ok(cuda_device *d, cudaError_t result, const char *what)
{
    if (result != cudaSuccess && d->failure.code == OK)
        diag_set(&d->failure, ERR_UNAVAILABLE, "GPU %d failed in %s: %s", d->index, what,
                 cudaGetErrorString(result));
    return result == cudaSuccess;
}

bool cuda_enter(cuda_device *d)
{
    return cuda_ok(d, cudaSetDevice(d->index), "selecting it") && d->failure.code == OK;
}
