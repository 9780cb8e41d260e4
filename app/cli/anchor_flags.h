/* The flags that say who anchors a store, for `serve` and `log anchor`. */
#pragma once

#include "audit/anchor/round.h"
#include "library/flags/flags.h"

extern const flag anchor_flags[];

/* The plan is empty if none of them is given. Free it whatever this returns. */
status anchor_plan_from_args(const args *a, anchor_plan *out, diag *err);
