/* Environment variables. */
#pragma once

#include <stdlib.h>

/* The variable's value. An empty one counts as unset, which gives NULL. */
static inline const char *env_text(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}
