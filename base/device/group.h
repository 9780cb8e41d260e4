/* The devices that one model runs on, each with a share of it. One thread drives them all.
 *
 * Memory, uploads and downloads are each device's own. Steps are run, marked and waited for through
 * the group, and only a gather takes anything from one share to another. What a gather needs for
 * itself is reserved when the group opens. */
#pragma once

#include "base/device/device.h"
#include "base/device/gather.h"

typedef struct device_group device_group;

typedef struct {
    /* Queued on every share, after its earlier work and before its later work. Only inside `run`.
     */
    void (*gather)(device_group *g, const gather_args *a);
    /* As a device's, but `launch` is called once, and queues the work of all shares. */
    void (*run)(device_group *g, uint64_t key, void (*launch)(void *context), void *context);
    void (*mark)(device_group *g, int number);
    /* The message names the device that failed. */
    status (*wait)(device_group *g, int number, diag *err);
    void (*close)(device_group *g);
} group_ops;

struct device_group {
    const group_ops *ops;
    int n;
    device *at[MAX_SHARES]; /* all of one kind and one generation; the group owns them */
    bool one_memory;        /* they are the same CPU or GPU, named n times */
    char nccl[16];          /* its version, if it does the gathering */
    uint64_t gathers;       /* asked for so far: for checks to know what they reached */
};

/* Takes `d`. On a GPU it cannot gather, since one share has nothing to gather. */
device_group *group_of_one(device *d);

/* `n` shares, which take turns on one pool of threads. `threads` of 0 takes every usable core. */
device_group *cpu_group_new(int n, int threads);

/* Accepts NULL. */
void group_close(device_group *g);

void group_gather(device_group *g, const gather_args *a);

/* Waits for all queued work. */
status group_finish(device_group *g, diag *err);

/* The bytes that `alloc` could still give to each share, if all asked for as many. */
size_t group_free_bytes(const device_group *g);
