#include "base/device/cpu.h"

#include <fenv.h>
#include <malloc.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/device/cgroup.h"
#include "base/mem.h"

unsigned cpu_features(void)
{
    unsigned features = 0;
#if defined(__x86_64__)
    unsigned a = 0, b = 0, c = 0, d = 0;
    __get_cpuid(1, &a, &b, &c, &d);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && c & bit_F16C)
        features |= CPU_AVX2;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        features |= CPU_AVX512;
#elif defined(__aarch64__)
    features |= CPU_NEON;
#endif
    return features;
}

void cpu_describe_features(buf *out)
{
    static const char *const names[] = {"avx2", "avx512", "neon"};
    size_t start = out->n;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (cpu_features() >> i & 1)
            buf_printf(out, "%s%s", out->n > start ? " " : "", names[i]);
}

int cpu_usable_cores(void)
{
    cpu_set_t allowed;
    uint64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                         ? (uint64_t)CPU_COUNT(&allowed)
                         : (uint64_t)sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t quota = cgroup_read_limits("").cores;
    return (int)MIN(cores, quota);
}

size_t cpu_usable_memory(void)
{
    uint64_t installed = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t limit = cgroup_read_limits("").bytes;
    return MIN(installed, limit);
}

size_t cpu_resident_memory(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = 0;
        fclose(file);
    }
    return strtoull(line + strcspn(line, " "), NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

/* Not from getrusage, which counts what the process was before its exec. */
size_t cpu_peak_memory(void)
{
    char line[128];
    size_t peak = 0;
    FILE *file = fopen("/proc/self/status", "re");
    while (file && !peak && fgets(line, sizeof line, file))
        if (strncmp(line, "VmHWM:", 6) == 0)
            peak = strtoull(line + 6, NULL, 10) << 10;
    if (file)
        fclose(file);
    return peak;
}

size_t cpu_reservable_memory(void)
{
    struct rlimit space = {.rlim_cur = RLIM_INFINITY}, data = space;
    getrlimit(RLIMIT_AS, &space);
    getrlimit(RLIMIT_DATA, &data);
    return MIN(space.rlim_cur, data.rlim_cur);
}

void cpu_fit_heaps_to_limit(void)
{
#ifdef M_ARENA_MAX
    if (cpu_reservable_memory() != SIZE_MAX)
        mallopt(M_ARENA_MAX, 1);
#endif
}

void cpu_set_ieee_mode(void)
{
    fesetenv(FE_DFL_ENV);
}
