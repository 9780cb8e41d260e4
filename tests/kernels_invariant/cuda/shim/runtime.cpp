/* The stand-in for the CUDA runtime: its GPUs, and launching kernels on them. */
#include <cstdio>
#include <cstdlib>
#include <map>

#include "streams.h"

namespace
{

constexpr int VERSION = 13000, MULTIPROCESSORS = 4, DEFAULT_SHARED_BYTES = 48 << 10;

/* Each GPU has its own. */
size_t &shared_limit(const void *kernel)
{
    static std::map<std::pair<int, const void *>, size_t> limits;
    return limits[{current_gpu, kernel}];
}

const char *setting(const char *name, const char *otherwise) noexcept
{
    const char *value = getenv(name);
    return value ? value : otherwise;
}

int count_gpus() noexcept
{
    return (int)std::clamp<long>(strtol(setting("VERBATIM_SHIM_GPUS", "1"), nullptr, 10), 1,
                                 MAX_GPUS);
}

size_t shared_capacity()
{
    int kib = shim.capability == 80                             ? 163
              : shim.capability == 90 || shim.capability == 100 ? 227
                                                                : 99;
    return (size_t)kib << 10;
}

} // namespace

shim_settings shim = {
    (int)strtol(setting("VERBATIM_SHIM_GPU", "90"), nullptr, 10),
    strtoul(setting("VERBATIM_SHIM_MIB", "256"), nullptr, 10) << 20,
    setting("VERBATIM_SHIM_FAULT", ""),
    false,
    -1,
    count_gpus(),
    (int)strtol(setting("VERBATIM_SHIM_LAST_GPU", "0"), nullptr, 10),
};
shim_record shim_seen;

thread_local int current_gpu;

std::recursive_mutex &shim_lock()
{
    static std::recursive_mutex lock;
    return lock;
}

bool machine_has(const char *fault)
{
    return shim.fault[0] && strcmp(shim.fault, fault) == 0;
}

bool has_fault(const char *name)
{
    return machine_has(name) && current_gpu == shim.gpus - 1;
}

const char *cudaGetErrorString(cudaError_t error)
{
    static const char *const texts[] = {
        "no error",
        "invalid argument",
        "out of memory",
        "invalid configuration argument",
        "CUDA driver is a stub library",
        "CUDA driver version is insufficient for CUDA runtime version",
        "no CUDA-capable device is detected",
        "an illegal memory access was encountered",
        "operation not permitted when stream is capturing",
        "capturing stream has unjoined work",
        "dependency created on uncaptured work in another stream",
        "invalid resource handle",
        "device not ready",
    };
    return texts[error];
}

cudaError_t cudaGetDeviceCount(int *count)
{
    if (machine_has("no-driver") || machine_has("old-driver"))
        return cudaErrorInsufficientDriver;
    *count = machine_has("no-gpu") ? 0 : shim.gpus;
    return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int index)
{
    if (index < 0 || index >= shim.gpus)
        return cudaErrorInvalidValue;
    current_gpu = index;
    return cudaSuccess;
}

/* The name goes into receipts, so that none made here can pass for a GPU's. */
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *gpu, int index)
{
    bool odd = index == shim.gpus - 1 && shim.last_capability;
    int capability = odd ? shim.last_capability : shim.capability;
    *gpu = {"", capability / 10, capability % 10, MULTIPROCESSORS, shared_capacity()};
    snprintf(gpu->name, sizeof gpu->name, "SIMT shim as sm_%d", capability);
    return cudaSetDevice(index);
}

cudaError_t cudaDriverGetVersion(int *version)
{
    *version = machine_has("no-driver") ? 0 : machine_has("old-driver") ? VERSION - 1000 : VERSION;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
    *version = VERSION;
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *kernel, int /* attribute */, int value)
{
    if ((size_t)value > shared_capacity())
        return cudaErrorInvalidValue;
    locked all;
    shared_limit(kernel) = value;
    return cudaSuccess;
}

cudaError_t shim_launch(const cudaLaunchConfig_t &config, const void *kernel,
                        const std::function<void()> &body)
{
    locked all;
    if (gpu_of(config.stream) != current_gpu)
        return cudaErrorInvalidResourceHandle;
    dim3 grid = config.gridDim;
    kernel_launch launch = {grid, config.blockDim.x, 1, config.dynamicSmemBytes, body};
    bool overlaps = false;
    for (unsigned i = 0; i < config.numAttrs; i++)
        if (config.attrs[i].id == cudaLaunchAttributeClusterDimension)
            launch.cluster = config.attrs[i].val.clusterDim.x;
        else
            overlaps = true;
    auto allowed = [kernel, bytes = launch.shared_bytes] {
        return bytes <= max<size_t>(shared_limit(kernel), DEFAULT_SHARED_BYTES);
    };
    if (!allowed() || (config.numAttrs && shim.capability < 90))
        return cudaErrorInvalidValue;
    if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535 ||
        grid.x % launch.cluster || !launch.threads || launch.threads > 1024)
        return cudaErrorInvalidConfiguration;
    bool doomed =
        (launch.cluster > 1 && has_fault("cluster")) || (overlaps && has_fault("overlap"));
    cudaStream_t stream = config.stream;
    bool recorded = is_recording(stream);
    cudaError_t queued = enqueue(stream, [=](cudaError_t &error) {
        require(!recorded || allowed(),
                "a graph needs more shared memory than its kernel now may have");
        if (doomed || !run_kernel(launch))
            error = cudaErrorIllegalAddress;
        return true;
    });
    bool blocks = getenv("CUDA_LAUNCH_BLOCKING") && !recorded;
    return blocks ? cudaStreamSynchronize(stream) : queued;
}
