/* The kernel table on an NVIDIA GPU, in builds that define VERBATIM_CUDA. docs/cuda.md describes
 * it.
 */
#pragma once

#include "kernels_invariant/table.h"

extern const kernel_set cuda_kernels;
/* The same without the wgmma variants, which it never launches, not even to compare them. */
extern const kernel_set cuda_mma_kernels;
