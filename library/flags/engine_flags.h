/* The flags that configure an engine, shared by every command that computes. */
#pragma once

#include "engine/schedule/engine.h"
#include "library/flags/flags.h"

/* Where and how to compute: all that `replay` leaves to the user. */
extern const flag engine_flags[];
/* What to compute: --arithmetic and --mode. */
extern const flag arithmetic_flags[];
/* For work whose tokens are all known: --max-memory. */
extern const flag sweep_flags[];

/* Reads all three lists. The result borrows from `a`. */
status engine_config_from_args(const args *a, engine_config *out, diag *err);
