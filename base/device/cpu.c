#include "base/device/cpu.h"

#include <fenv.h>
#include <sched.h>
#include <stdint.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/file.h"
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

/* The first number in one of this cgroup's files, divided by the second if there is one and
 * rounded up. UINT64_MAX where the file is absent or says "max". */
static uint64_t cgroup_limit(const char *path)
{
    buf text = {0};
    diag ignored;
    uint64_t limit = UINT64_MAX;
    if (file_read(path, 256, &text, &ignored) == OK) {
        char *rest;
        uint64_t amount = strtoull(text.at, &rest, 10), period = strtoull(rest, NULL, 10);
        if (amount)
            limit = period ? CEIL_DIV(amount, period) : amount;
    }
    buf_free(&text);
    return limit;
}

int cpu_usable_cores(void)
{
    cpu_set_t allowed;
    uint64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                         ? (uint64_t)CPU_COUNT(&allowed)
                         : (uint64_t)sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t quota = cgroup_limit("/sys/fs/cgroup/cpu.max");
    return (int)MIN(cores, quota);
}

size_t cpu_usable_memory(void)
{
    uint64_t installed = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t limit = cgroup_limit("/sys/fs/cgroup/memory.max");
    return MIN(installed, limit);
}

void cpu_set_ieee_mode(void)
{
    fesetenv(FE_DFL_ENV);
}
