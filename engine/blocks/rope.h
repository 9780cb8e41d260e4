/* RoPE's angles, from the project's own functions. docs/spec/arithmetic.md gives every rounding. */
#pragma once

#include "engine/job/arch.h"

/* For heads of which RoPE turns `turned` elements. Writes out[count][turned] for the positions from
 * `first`: the cosines, then the sines. */
void rope_rotations(const rope_spec *spec, int32_t turned, int32_t first, int32_t count,
                    float *out);

/* For a block whose queries grow. */
float rope_query_gain(const attention_spec *a, int32_t position);
