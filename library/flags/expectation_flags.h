/* Flags by which vLLM converts a model as it loads it. Here a model runs as it is stored, so each
 * says what the model must be already. */
#pragma once

#include "library/flags/flags.h"

/* --dtype, --quantization and --task. */
extern const flag expectation_flags[];

/* ERR_BAD_INPUT if the model in `folder` is not as those flags say. It reads no weights. */
status expectations_check(const args *a, const char *folder, diag *err);
