/* The flags that say what `ab` sends, and under which loads. */
#pragma once

#include "app/eval/ab/workload.h"
#include "library/flags/flags.h"

extern const flag ab_design_flags[];

/* Reads the prompts too. Free `out` even after a failure. */
status ab_design_from_args(const args *a, ab_design *out, diag *err);
