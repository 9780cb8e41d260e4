#include <stdio.h>

#include "base/buf.h"
#include "base/device/cuda.h"
#include "base/device/cuda_graphs.h"
#include "base/device/cuda_times.h"
#include "base/env.h"
#include "base/mem.h"

enum { OLDEST_CAPABILITY = 80, MIB = 1 << 20 };

static status first_failure(const cuda_device *d, diag *err)
{
    if (d->failure.code != OK)
        *err = d->failure;
    return d->failure.code;
}

static size_t gpu_free_bytes(device *base)
{
    cuda_device *d = (cuda_device *)base;
    size_t unused = 0;
    if (cuda_enter(d))
        cuda_ok(d, cudaMemGetInfo(&unused, &base->total_bytes), "measuring its memory");
    return unused;
}

/* A shortage does the device no harm, so it is not kept as a failure. */
static status gpu_alloc(device *base, size_t bytes, const char *what, void **out, diag *err)
{
    cuda_device *d = (cuda_device *)base;
    *out = NULL;
    if (!cuda_enter(d))
        return first_failure(d, err);
    cudaError_t result = cudaMalloc(out, MAX(bytes, 1));
    if (result == cudaErrorMemoryAllocation)
        return diag_set(
            err, ERR_UNAVAILABLE,
            "not enough GPU memory for %s: it needs %zu MiB, and %s has %zu MiB free, as %s; "
            "lower --kv-tokens or --max-batch, stop other programs on the GPU, or use "
            "--device cpu",
            what, CEIL_DIV(bytes, MIB), base->name, gpu_free_bytes(base) / MIB, base->place);
    if (cuda_ok(d, result, what)) {
        base->allocated += bytes;
        cuda_ok(d, cudaMemsetAsync(*out, 0, bytes, d->stream), what);
    }
    return first_failure(d, err);
}

static void drain(cuda_device *d)
{
    if (d->drain)
        d->drain(d->group);
    else if (!d->abandoned)
        cuda_ok(d, cudaStreamSynchronize(d->stream), "its queued work");
}

/* Queued work and recorded graphs may both point into memory that is about to be freed. */
static bool prepare_to_free(cuda_device *d)
{
    cuda_enter(d);
    drain(d);
    cuda_enter(d);
    if (!d->abandoned && d->graphs)
        graph_cache_clear(d);
    return !d->abandoned;
}

static void gpu_release(device *base, void *memory, size_t bytes)
{
    cuda_device *d = (cuda_device *)base;
    base->allocated -= memory ? bytes : 0;
    if (memory && prepare_to_free(d))
        cuda_ok(d, cudaFree(memory), "freeing memory");
}

static status gpu_alloc_staging(device *base, size_t bytes, void **out, diag *err)
{
    cuda_device *d = (cuda_device *)base;
    *out = NULL;
    if (!cuda_enter(d))
        return first_failure(d, err);
    cudaError_t result =
        cudaHostAlloc(out, MAX(bytes, 1), cudaHostAllocMapped | cudaHostAllocPortable);
    if (result != cudaSuccess)
        return diag_set(err, ERR_UNAVAILABLE, "cannot pin %zu MiB of host memory for the GPU: %s",
                        CEIL_DIV(bytes, MIB), cudaGetErrorString(result));
    memset(*out, 0, bytes);
    return OK;
}

static void gpu_release_staging(device *base, void *memory, size_t bytes)
{
    (void)bytes;
    cuda_device *d = (cuda_device *)base;
    if (memory && prepare_to_free(d))
        cuda_ok(d, cudaFreeHost(memory), "freeing pinned memory");
}

static void transfer(device *base, void *to, const void *from, size_t bytes,
                     enum cudaMemcpyKind direction)
{
    cuda_device *d = (cuda_device *)base;
    if (bytes && cuda_enter(d))
        cuda_ok(d, cudaMemcpyAsync(to, from, bytes, direction, d->stream), "a copy");
}

/* The caller may reuse ordinary memory at once, and CUDA does not promise to have read it by then:
 * a GPU that can reach pageable memory needs no staging copy. */
static void gpu_upload(device *base, void *to, const void *from, size_t bytes)
{
    cuda_device *d = (cuda_device *)base;
    struct cudaPointerAttributes source;
    transfer(base, to, from, bytes, cudaMemcpyHostToDevice);
    if (bytes && cuda_ok(d, cudaPointerGetAttributes(&source, from), "a copy") &&
        source.type != cudaMemoryTypeHost)
        drain(d);
}

static void gpu_download(device *d, void *to, const void *from, size_t bytes)
{
    transfer(d, to, from, bytes, cudaMemcpyDeviceToHost);
}

static void gpu_copy(device *d, void *to, const void *from, size_t bytes)
{
    transfer(d, to, from, bytes, cudaMemcpyDeviceToDevice);
}

static void gpu_run(device *base, uint64_t key, void (*launch)(void *context), void *context)
{
    cuda_device *d = (cuda_device *)base;
    if (!cuda_enter(d))
        return;
    if (d->times)
        kernel_times_run(d, launch, context);
    else if (key && !(d->without & WITHOUT_GRAPHS))
        graph_cache_run(d, key, launch, context);
    else
        launch(context);
}

static void gpu_mark(device *base, int number)
{
    cuda_device *d = (cuda_device *)base;
    if (cuda_enter(d))
        cuda_ok(d, cudaEventRecord(d->marks[number], d->stream), "marking its work");
}

static status gpu_wait(device *base, int number, diag *err)
{
    cuda_device *d = (cuda_device *)base;
    if (cuda_enter(d))
        cuda_ok(d, cudaEventSynchronize(d->marks[number]), "its queued work");
    return cuda_verdict(d, err);
}

static bool gpu_forget_stall(device *base)
{
    cuda_device *d = (cuda_device *)base;
    *d->stalled = NULL;
    return d->failure.code == OK;
}

static void gpu_close(device *base)
{
    cuda_device *d = (cuda_device *)base;
    gpu_release_staging(base, d->stalled, sizeof *d->stalled);
    for (int i = 0; i < DEVICE_MARKS; i++)
        if (d->marks[i])
            cuda_ok(d, cudaEventDestroy(d->marks[i]), "closing");
    if (d->stream)
        cuda_ok(d, cudaStreamDestroy(d->stream), "closing");
    kernel_times_close(d);
    if (d->graphs)
        graph_cache_clear(d);
    free(d->graphs);
    free(d);
}

static void format_version(char text[16], int version)
{
    snprintf(text, 16, "%d.%d", version / 1000, version % 1000 / 10);
}

status cuda_count(int *count, diag *err)
{
    cudaError_t result = cudaGetDeviceCount(count);
    if (result == cudaSuccess && *count > 0)
        return OK;
    *count = 0;
    int driver = 0;
    if (result == cudaSuccess || result == cudaErrorNoDevice)
        return diag_set(err, OK, "the NVIDIA driver sees no GPU");
    /* The runtime reports a missing driver as one that is too old, of version 0. */
    if (result == cudaErrorStubLibrary ||
        (result == cudaErrorInsufficientDriver && cudaDriverGetVersion(&driver) == cudaSuccess &&
         driver == 0))
        return diag_set(err, OK, "no NVIDIA driver is installed");
    return diag_set(err, ERR_UNAVAILABLE,
                    "the NVIDIA driver cannot be used: %s; repair it, or use --device cpu",
                    cudaGetErrorString(result));
}

static status describe(cuda_device *d, diag *err)
{
    const char *what = "describing itself";
    struct cudaDeviceProp gpu;
    int runtime, driver;
    if (!cuda_enter(d) || !cuda_ok(d, cudaGetDeviceProperties(&gpu, d->index), what) ||
        !cuda_ok(d, cudaRuntimeGetVersion(&runtime), what) ||
        !cuda_ok(d, cudaDriverGetVersion(&driver), what))
        return first_failure(d, err);
    snprintf(d->base.name, sizeof d->base.name, "%.127s", gpu.name);
    snprintf(d->base.place, sizeof d->base.place, "cuda:%d", d->index);
    format_version(d->base.runtime, runtime);
    format_version(d->base.driver, driver);
    d->base.capability = gpu.major * 10 + gpu.minor;
    d->multiprocessors = gpu.multiProcessorCount;
    d->shared_bytes = (int)gpu.sharedMemPerBlockOptin;
    if (d->base.capability < OLDEST_CAPABILITY)
        return diag_set(err, ERR_UNAVAILABLE,
                        "%s is sm_%d, and the kernels need sm_%d or later; use --device cpu",
                        d->base.name, d->base.capability, OLDEST_CAPABILITY);
    return OK;
}

static status read_environment(cuda_device *d, diag *err)
{
    static const char *const features[] = {"wgmma", "overlap", "graphs",
                                           "clusters"}; /* by their bits */
    for (const char *at = env_text("VERBATIM_CUDA_WITHOUT"); at && *at; at += strspn(at, ", ")) {
        span word = {at, strcspn(at, ", ")};
        size_t i = 0;
        while (i < COUNT_OF(features) && !span_is(word, features[i]))
            i++;
        if (i == COUNT_OF(features))
            return diag_set(
                err, ERR_BAD_INPUT,
                "VERBATIM_CUDA_WITHOUT has \"%.*s\"; it takes wgmma, clusters, overlap and graphs",
                (int)word.n, word.at);
        d->without |= 1u << i;
        at += word.n;
    }
    const char *times = env_text("VERBATIM_CUDA_TIMES");
    return times ? kernel_times_open(d, times, err) : OK;
}

static status start(cuda_device *d, diag *err)
{
    TRY(describe(d, err));
    TRY(read_environment(d, err));
    cuda_ok(d, cudaStreamCreateWithFlags(&d->stream, cudaStreamNonBlocking), "making a stream");
    for (int i = 0; i < DEVICE_MARKS; i++)
        cuda_ok(d, cudaEventCreateWithFlags(&d->marks[i], cudaEventDisableTiming),
                "making an event");
    return gpu_alloc_staging(&d->base, sizeof *d->stalled, (void **)&d->stalled, err);
}

status cuda_device_open(int index, device **out, diag *err)
{
    static const device_ops ops = {
        .alloc = gpu_alloc,
        .release = gpu_release,
        .alloc_staging = gpu_alloc_staging,
        .release_staging = gpu_release_staging,
        .free_bytes = gpu_free_bytes,
        .upload = gpu_upload,
        .download = gpu_download,
        .copy = gpu_copy,
        .run = gpu_run,
        .mark = gpu_mark,
        .wait = gpu_wait,
        .forget_stall = gpu_forget_stall,
        .close = gpu_close,
    };
    int count;
    TRY(cuda_count(&count, err));
    if (count == 0)
        return err->code = ERR_UNAVAILABLE;
    if (index < 0 || index >= count)
        return diag_set(err, ERR_UNAVAILABLE, "there is no GPU %d: this machine has %d", index,
                        count);
    cuda_device *d = mem_new(1, sizeof *d);
    *d = (cuda_device){
        .base = {.ops = &ops, .kind = DEVICE_CUDA}, .index = index, .graphs = graph_cache_new()};
    status result = start(d, err);
    if (result == OK)
        *out = &d->base;
    else
        gpu_close(&d->base);
    return result;
}
