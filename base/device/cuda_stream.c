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

status cuda_verdict(const cuda_device *d, diag *err)
{
    if (d->failure.code != OK)
        return (*err = d->failure).code;
    const char *stalled = *(const char *volatile *)d->stalled;
    if (stalled)
        return diag_set(err, ERR_UNAVAILABLE, "%s on GPU %d gave up waiting at a barrier", stalled,
                        d->index);
    return OK;
}
