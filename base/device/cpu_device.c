#include <sys/mman.h>

#include "base/device/cpu.h"
#include "base/device/device.h"
#include "base/mem.h"

enum { HUGE_PAGE = 2 << 20, SMALL_PAGE = 1 << 16 };

static size_t mapped_size(size_t bytes)
{
    return ROUND_UP(MAX(bytes, 1), SMALL_PAGE);
}

/* Aligned to a huge page, since weights stream much faster through those. */
static status cpu_alloc(device *d, size_t bytes, const char *what, void **out, diag *err)
{
    size_t size = mapped_size(bytes);
    char *start = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot reserve %zu MiB for %s", bytes >> 20, what);
    size_t lead = -(uintptr_t)start % HUGE_PAGE;
    if (lead)
        munmap(start, lead);
    munmap(start + lead + size, HUGE_PAGE - lead);
    madvise(start + lead, size, MADV_HUGEPAGE);
    d->allocated += bytes;
    *out = start + lead;
    return OK;
}

static void cpu_release(device *d, void *memory, size_t bytes)
{
    if (!memory)
        return;
    munmap(memory, mapped_size(bytes));
    d->allocated -= bytes;
}

static status cpu_alloc_staging(device *d, size_t bytes, void **out, diag *err)
{
    (void)d, (void)err;
    *out = mem_new(bytes, 1);
    return OK;
}

static void cpu_release_staging(device *d, void *memory, size_t bytes)
{
    (void)d, (void)bytes;
    free(memory);
}

/* Half of what can still be reserved is left to threads' stacks and heaps. */
static size_t cpu_free_bytes(device *d)
{
    size_t usable = cpu_usable_memory(), reservable = cpu_reservable_memory();
    return MIN(usable - MIN(usable, d->allocated),
               (reservable - MIN(reservable, d->allocated)) / 2);
}

static void cpu_copy(device *d, void *to, const void *from, size_t bytes)
{
    (void)d;
    memcpy(to, from, bytes);
}

static void cpu_run(device *d, uint64_t key, void (*launch)(void *context), void *context)
{
    (void)d, (void)key;
    launch(context);
}

static void cpu_mark(device *d, int number)
{
    (void)d, (void)number;
}

static status cpu_wait(device *d, int number, diag *err)
{
    (void)d, (void)number, (void)err;
    return OK;
}

static void cpu_close(device *d)
{
    pool_free(d->threads);
    free(d);
}

device *cpu_device_new(int threads)
{
    static const device_ops ops = {
        .alloc = cpu_alloc,
        .release = cpu_release,
        .alloc_staging = cpu_alloc_staging,
        .release_staging = cpu_release_staging,
        .free_bytes = cpu_free_bytes,
        .upload = cpu_copy,
        .download = cpu_copy,
        .copy = cpu_copy,
        .run = cpu_run,
        .mark = cpu_mark,
        .wait = cpu_wait,
        .close = cpu_close,
    };
    device *d = mem_new(1, sizeof *d);
    *d = (device){.ops = &ops,
                  .kind = DEVICE_CPU,
                  .name = "cpu",
                  .place = "cpu",
                  .threads = pool_new(threads ? threads : cpu_usable_cores())};
    return d;
}
