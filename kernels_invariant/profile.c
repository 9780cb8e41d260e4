#include "kernels_invariant/profile.h"

#include "base/mem.h"

/* The self-test could miss these, since they change the reference too. */
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) ||     \
    defined(__NO_SIGNED_ZEROS__) || __FINITE_MATH_ONLY__
#error "the profiles need IEEE arithmetic: build without -Ofast, -ffast-math or any part of it"
#endif

const profile profiles[] = {
    {.name = "portable-1", .cache_type = DTYPE_F16, .limit = 65504.0f},
    {.name = "hopper-1",
     .block = 16,
     .kept_bits = 25,
     .floor = -133,
     .cache_type = DTYPE_BF16,
     .limit = 0x1p40f},
    {.name = "ampere-1",
     .block = 8,
     .kept_bits = 24,
     .floor = -132,
     .cache_type = DTYPE_BF16,
     .limit = 0x1p40f},
};
const size_t n_profiles = COUNT_OF(profiles);

const profile *profile_named(const char *name)
{
    for (size_t i = 0; i < n_profiles; i++)
        if (strcmp(profiles[i].name, name) == 0)
            return &profiles[i];
    return NULL;
}
