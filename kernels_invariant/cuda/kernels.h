/* The kernel table on an NVIDIA GPU, in builds that define VERBATIM_CUDA. docs/gpu.md describes it.
 *
 * Under a tensor profile, `open` first compares the device's tensor-core step and every matmul
 * variant with the reference. A wgmma variant that differs is left unused. Any other difference is
 * ERR_CHECK_FAILED and names the kernel. A shape that has no kernel is ERR_BAD_MODEL. */
#pragma once

#include "kernels_invariant/table.h"

extern const kernel_set cuda_kernels;
/* The same without the wgmma variants, which it never launches, not even to compare them. */
extern const kernel_set cuda_mma_kernels;

/* The tensor profile that this GPU's generation should reproduce. It runs portable-1 too. */
const profile *cuda_native_profile(const device *d);

typedef struct {
    const char *kernel;
    int cases;
    bool matched; /* false only for a variant that was dropped, which the user should be told */
} cuda_check;

/* What `open` compared, for a table of either set. The list lasts as long as the table. */
size_t cuda_checks(const kernel_table *t, const cuda_check **checks);
