#include "kernels_invariant/profile.h"

#include "base/mem.h"

const profile profiles[] = {
    {.name = "portable-1", .cache_type = DTYPE_F16, .limit = 65504.0f},
};
const size_t n_profiles = COUNT_OF(profiles);

const profile *profile_named(const char *name)
{
    for (size_t i = 0; i < n_profiles; i++)
        if (strcmp(profiles[i].name, name) == 0)
            return &profiles[i];
    return NULL;
}
