/* The reference kernels: docs/spec/arithmetic.md as plain C, for every profile, on one thread. They
 * define the bits, and every other kernel set must match them.
 *
 * Layouts: matrices are as in the checkpoint, operands are row-major binary32, and a layer's part
 * of a KV page is [kv head][keys, then values][position][head_dim] of the cache's type. */
#pragma once

#include "kernels_invariant/table.h"

extern const kernel_set reference_kernels;
