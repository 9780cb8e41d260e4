#include "kernels_invariant/profile.h"

#include <limits.h>

#include "base/mem.h"

/* The self-test could miss these, since they change the reference too. */
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) ||     \
    defined(__NO_SIGNED_ZEROS__) || __FINITE_MATH_ONLY__
#error "the profiles need IEEE arithmetic: build without -Ofast, -ffast-math or any part of it"
#endif

const corner_rule corner_rules[] = {
    [RULE_UNDERFLOW] = {"underflow", 2, {"positive", "signed"}},
    [RULE_SUBNORMALS] = {"subnormals", 3, {"stored", "normalised", "flushed"}},
    [RULE_CARRY] = {"carry", 4, {"kept", "lost", "wraps", "saturates"}},
};

/* A GPU that follows other corner rules gets a row of its own, after these. */
const profile profiles[] = {
    {.name = "portable-1", .cache_type = DTYPE_F16, .limit = 65504.0f},
    {.name = "hopper-1",
     .block = 16,
     .kept_bits = 25,
     .floor = -133,
     .cache_type = DTYPE_BF16,
     .limit = 0x1p40f,
     .corners = {UNDERFLOW_POSITIVE, SUBNORMALS_STORED, CARRY_KEPT},
     .first_gpu = 90,
     .last_gpu = INT_MAX},
    {.name = "ampere-1",
     .block = 8,
     .kept_bits = 24,
     .floor = -132,
     .cache_type = DTYPE_BF16,
     .limit = 0x1p40f,
     .corners = {UNDERFLOW_POSITIVE, SUBNORMALS_STORED, CARRY_KEPT},
     .first_gpu = 80,
     .last_gpu = 89},
};
const size_t n_profiles = COUNT_OF(profiles);

const profile *profile_named(const char *name)
{
    for (size_t i = 0; i < n_profiles; i++)
        if (strcmp(profiles[i].name, name) == 0)
            return &profiles[i];
    return NULL;
}

const profile *profile_of_gpu(int capability)
{
    const profile *p = &profiles[n_profiles - 1];
    while (capability < p->first_gpu || capability > p->last_gpu)
        p--;
    return p;
}
