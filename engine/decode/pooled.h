/* From what a head pooled to a choice's values and their hash (docs/spec/arithmetic.md). */
#pragma once

#include "engine/job/outcome.h"

/* `pooled` is the head's vector or score. Returns false, and leaves the choice as it was, if a
 * value that it keeps, or their length, is not finite. */
bool pooled_emit(const job *j, const float *pooled, choice *c);
