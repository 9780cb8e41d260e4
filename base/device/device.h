/* A place that computes, with its memory: the CPU, or one GPU. One thread at a time may call.
 *
 * Work on a device is ordered, and may still be running when a call returns. The first failure is
 * kept, and reported by `wait`. On the CPU every call is done when it returns. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/diag.h"
#include "base/pool.h"

typedef enum { DEVICE_CPU, DEVICE_CUDA } device_kind;

/* Steps that may be under way at once. Each has its own mark. */
enum { DEVICE_MARKS = 2 };

typedef struct device device;

typedef struct {
    /* Zeroed, and aligned to 256 bytes. `what` names the use in the message for a shortage. The
     * CPU's pages take up memory only once they are touched. */
    status (*alloc)(device *d, size_t bytes, const char *what, void **out, diag *err);
    void (*release)(device *d, void *memory, size_t bytes); /* both accept NULL */
    /* Host memory that `upload` and `download` can use while the caller goes on. */
    status (*alloc_staging)(device *d, size_t bytes, void **out, diag *err);
    void (*release_staging)(device *d, void *memory, size_t bytes);
    /* The bytes that `alloc` could still give. */
    size_t (*free_bytes)(device *d);

    /* Staging memory must be left alone until a later mark has been waited for. Other host memory
     * is free again on return from `upload`. */
    void (*upload)(device *d, void *to, const void *from, size_t bytes);
    void (*download)(device *d, void *to, const void *from, size_t bytes);
    void (*copy)(device *d, void *to, const void *from, size_t bytes);

    /* Runs the work that `launch` queues. Calls with the same nonzero `key` must queue exactly the
     * same work, so a GPU may record it as a graph once, and replay that. */
    void (*run)(device *d, uint64_t key, void (*launch)(void *context), void *context);

    /* `wait` returns when the work queued before the last `mark` of that number has ended. */
    void (*mark)(device *d, int number);
    status (*wait)(device *d, int number, diag *err);
    /* After `wait` has failed: whether a kernel only gave up at a barrier. The device then works
     * again, but nothing that was queued can be trusted. A CPU has no such call, and never fails.
     */
    bool (*forget_stall)(device *d);

    void (*close)(device *d);
} device_ops;

struct device {
    const device_ops *ops;
    device_kind kind;
    char name[128];                          /* "cpu", or the GPU's model */
    char place[16];                          /* as --device spells it: "cpu" or "cuda:N" */
    pool *threads;                           /* CPU only */
    size_t allocated;                        /* the bytes from `alloc` that are not released */
    size_t total_bytes;                      /* CUDA only; `free_bytes` sets it */
    int capability;                          /* CUDA only: 90 for sm_90 */
    char runtime[16];                        /* CUDA only: "13.0" */
    char driver[16];                         /* CUDA only */
    uint64_t graph_launches, wgmma_launches; /* CUDA only: for checks to know what they reached */
};

/* `threads` of 0 takes every usable core. */
device *cpu_device_new(int threads);

/* Accepts NULL. */
void device_close(device *d);

/* Waits for all queued work. */
status device_finish(device *d, diag *err);
