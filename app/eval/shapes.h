/* Well-known models' shapes and formats, for random weights. */
#pragma once

#include "engine/job/arch.h"
#include "kernels_invariant/math/weight_format.h"

status named_shape(const char *name, arch *out, diag *err);

/* Keeps a named shape's first layers, and the same part of its vocabulary, so that the head has the
 * share of the work that it had. */
status shape_cut(arch *a, int32_t layers, diag *err);

/* The `quantised` of a recipe. */
status named_format(const char *name, weight_format *out, diag *err);
