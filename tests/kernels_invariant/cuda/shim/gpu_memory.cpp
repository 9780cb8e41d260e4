/* The stand-in runtime's memory. One GPU's comes from the heap, where the sanitizers watch it.
 * Several have an arena each, which is protected except while that GPU's work runs. */
#include <csignal>
#include <cstdlib>
#include <map>
#include <sys/mman.h>

#include "streams.h"

namespace
{

/* Protecting costs time for each page, so arenas have huge ones, and change them whole. */
constexpr size_t ARENA_BYTES = (size_t)16 << 30, HUGE_PAGE_BYTES = 2 << 20, ALIGNMENT = 4096;

using ranges = std::map<const char *, size_t>;

struct gpu_memory {
    ranges taken;
    size_t allocated = 0;
    char *arena = nullptr;
    size_t mapped = 0; /* the most of the arena that has been used */
};

/* They are never destroyed: a group that has failed leaves its memory where it is. */
gpu_memory *memories()
{
    static auto *all = new gpu_memory[MAX_GPUS];
    return all;
}

ranges &pinned()
{
    static auto *all = new ranges;
    return *all;
}

int open_gpu = -1;
struct sigaction earlier_handler;

bool contains(const ranges &all, const void *memory, size_t bytes)
{
    auto after = all.upper_bound((const char *)memory);
    return after != all.begin() &&
           (const char *)memory + bytes <= std::prev(after)->first + std::prev(after)->second;
}

void on_fault(int /* signal */, siginfo_t *fault, void * /* context */)
{
    for (const gpu_memory *m = memories(); m < memories() + MAX_GPUS; m++)
        require(!m->arena || (size_t)((char *)fault->si_addr - m->arena) >= ARENA_BYTES,
                "a GPU's memory was used by another GPU, or by the host");
    sigaction(SIGSEGV, &earlier_handler, nullptr);
}

size_t round_up(size_t n, size_t unit)
{
    return (n + unit - 1) / unit * unit;
}

void *poison(void *in_arena, size_t bytes)
{
    open_memory(current_gpu);
    memset(in_arena, POISON, bytes);
    open_memory(-1);
    return in_arena;
}

char *new_arena()
{
    static bool watching;
    if (!watching) {
        struct sigaction handler = {};
        handler.sa_sigaction = on_fault;
        handler.sa_flags = SA_SIGINFO;
        watching = sigaction(SIGSEGV, &handler, &earlier_handler) == 0;
    }
    char *arena = (char *)mmap(nullptr, ARENA_BYTES + HUGE_PAGE_BYTES, PROT_NONE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(arena != MAP_FAILED, "no room for a GPU's memory");
    arena += -(uintptr_t)arena % HUGE_PAGE_BYTES;
    madvise(arena, ARENA_BYTES, MADV_HUGEPAGE);
    return arena;
}

/* It goes after all that is taken, and never right against it. */
void *take_from_arena(gpu_memory &m, size_t bytes)
{
    if (!m.arena)
        m.arena = new_arena();
    size_t at = 0;
    if (auto last = m.taken.rbegin(); last != m.taken.rend())
        at = round_up((size_t)(last->first - m.arena) + last->second + 1, ALIGNMENT);
    require(at + bytes < ARENA_BYTES, "no room for a GPU's memory");
    m.mapped = max(m.mapped, round_up(at + bytes, HUGE_PAGE_BYTES));
    return poison(m.arena + at, bytes);
}

void *take_from_heap(size_t bytes)
{
    void *memory = nullptr;
    return posix_memalign(&memory, 256, bytes) == 0 ? memset(memory, POISON, bytes) : nullptr;
}

size_t forget(ranges &all, const void *memory)
{
    auto found = all.find((const char *)memory);
    require(found != all.end(), "freeing memory that was not allocated that way");
    size_t bytes = found->second;
    all.erase(found);
    return bytes;
}

void protect(int gpu, int access)
{
    if (gpu >= 0 && memories()[gpu].arena)
        mprotect(memories()[gpu].arena, memories()[gpu].mapped, access);
}

} // namespace

void open_memory(int gpu)
{
    if (gpu == open_gpu)
        return;
    protect(open_gpu, PROT_NONE);
    protect(open_gpu = gpu, PROT_READ | PROT_WRITE);
}

int gpu_that_has(const void *memory, size_t bytes)
{
    locked all;
    for (int gpu = 0; gpu < shim.gpus; gpu++)
        if (contains(memories()[gpu].taken, memory, bytes))
            return gpu;
    return -1;
}

void check_device_bytes(const void *from, size_t bytes)
{
    require(contains(memories()[current_gpu].taken, from, bytes),
            "an access outside device memory");
}

cudaError_t cudaMemGetInfo(size_t *unused, size_t *total)
{
    locked all;
    *total = shim.memory;
    *unused = shim.memory - memories()[current_gpu].allocated;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **out, size_t bytes)
{
    locked all;
    gpu_memory &m = memories()[current_gpu];
    if (bytes > shim.memory - m.allocated)
        return cudaErrorMemoryAllocation;
    *out = shim.gpus > 1 ? take_from_arena(m, bytes) : take_from_heap(bytes);
    if (!*out)
        return cudaErrorMemoryAllocation;
    m.allocated += bytes;
    m.taken[(const char *)*out] = bytes;
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory)
{
    locked all;
    gpu_memory &m = memories()[current_gpu];
    size_t bytes = forget(m.taken, memory);
    m.allocated -= bytes;
    if (m.arena && (size_t)((char *)memory - m.arena) < ARENA_BYTES)
        poison(memory, bytes);
    else
        free(memory);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **out, size_t bytes, unsigned /* flags */)
{
    locked all;
    *out = take_from_heap(bytes);
    if (!*out)
        return cudaErrorMemoryAllocation;
    pinned()[(const char *)*out] = bytes;
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *memory)
{
    locked all;
    forget(pinned(), memory);
    free(memory);
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *out, const void *host_memory)
{
    locked all;
    out->type =
        contains(pinned(), host_memory, 1) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int byte, size_t bytes, cudaStream_t stream)
{
    if (gpu_that_has(to, bytes) != gpu_of(stream))
        return cudaErrorInvalidValue;
    return enqueue(stream, [=](cudaError_t &) { return memset(to, byte, bytes) != nullptr; });
}

/* CUDA would copy between GPUs too, but the product never means to. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind direction,
                            cudaStream_t stream)
{
    bool up = direction == cudaMemcpyHostToDevice, down = direction == cudaMemcpyDeviceToHost;
    if (gpu_that_has(to, bytes) != (down ? -1 : gpu_of(stream)) ||
        gpu_that_has(from, bytes) != (up ? -1 : gpu_of(stream)))
        return cudaErrorInvalidValue;
    /* Even with ordinary host memory, CUDA only says that the call might wait. */
    return enqueue(stream, [=](cudaError_t &) { return memcpy(to, from, bytes) != nullptr; });
}
