/* Calling a CPU's table on the host's own arrays, and comparing what it gives. */
#pragma once

#include "engine/forward/trials/trials.h"
#include "tests/support/support.h"

/* Under portable-1, on a device of its own, which close_plain_table closes too. */
static inline kernel_table *open_plain_table(const kernel_set *set)
{
    diag err;
    kernel_table *t;
    kernel_limits limits = trial_limits(32, 1, 32);
    assert_ok(set->open(&profiles[0], cpu_device_new(2), &limits, &t, &err));
    return t;
}

static inline void close_plain_table(kernel_table *t)
{
    device *d = t->device;
    t->close(t);
    device_close(d);
}

static inline void assert_same_values(const float *got, const float *want, size_t n, const float *x)
{
    for (size_t i = 0; i < n; i++)
        if (f32_bits(got[i]) != f32_bits(want[i]) && !(isnan(got[i]) && isnan(want[i])))
            ck_abort_msg("value %zu of %zu, from %a: %a, not %a", i, n, x[i], got[i], want[i]);
}
