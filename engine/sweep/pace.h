/* How much arithmetic a model's rows take, and how fast a table does it. */
#pragma once

#include "engine/blocks/weights.h"

/* The fused multiply-adds of one row in a block, or one past the last in the head, with `keys`
 * positions before it. */
double pace_fmas(const arch *a, const model_weights *w, size_t block, double keys);

/* Fused multiply-adds a second, from timing one matmul for a few hundredths of a second. */
status pace_measure(kernel_table *t, double *out, diag *err);
