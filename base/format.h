/* What every stored format has in common (docs/compatibility.md). */
#pragma once

#include "base/diag.h"

/* Sets the one message for `what` having been written by a later release, and returns `code`. */
static inline status format_too_new(diag *err, status code, const char *what, long long found,
                                    int known)
{
    return diag_set(err, code,
                    "%s has format %lld, and this release reads formats up to %d; use a later "
                    "release of Verbatim",
                    what, found, known);
}
