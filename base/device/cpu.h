/* What this CPU offers, and its floating-point mode. */
#pragma once

#include <stddef.h>

#include "base/buf.h"

enum {
    CPU_AVX2 = 1 << 0,   /* with FMA and F16C */
    CPU_AVX512 = 1 << 1, /* F, BW, DQ and VL */
    CPU_NEON = 1 << 2,
};

unsigned cpu_features(void);

/* Appends the names of those features, separated by spaces. */
void cpu_describe_features(buf *out);

/* The cores that this process may use: its affinity mask, narrowed by its cgroup's CPU quota. */
int cpu_usable_cores(void);

/* The memory that this process may use: the machine's, narrowed by its cgroup's limit. */
size_t cpu_usable_memory(void);

/* What this process has in memory now, in bytes. */
size_t cpu_resident_memory(void);
size_t cpu_peak_memory(void); /* the most that it has been */

/* The lower of `ulimit -v` and `ulimit -d`, or SIZE_MAX. They count memory that is only reserved.
 */
size_t cpu_reservable_memory(void);

/* The C library reserves 64 MiB of heap for each thread, which would use up such a limit. Under
 * one, this makes threads share a heap. It is for `main` to call, before any thread starts. */
void cpu_fit_heaps_to_limit(void);

/* Round to nearest even and keep subnormals, on the calling thread. A host program may have
 * turned flush-to-zero on, so every thread that computes calls this first. */
void cpu_set_ieee_mode(void);

static inline void cpu_pause(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
