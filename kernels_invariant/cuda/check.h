/* The part of the self-test that the kernel table hides from its callers: the tensor-core step, and
 * each matmul variant. No list of GPUs is trusted to say how one rounds. */
#pragma once

#include "kernels_invariant/cuda/entries.h"

typedef struct {
    int32_t outputs, rows, inputs;
    bool gated, biased, accumulate;
    bool extreme; /* subnormals, overflow, infinities and NaNs, in place of ordinary values */
} matmul_case;

/* ERR_CHECK_FAILED if any output differs from the reference's, or the kernel stalls. */
status cuda_check_matmul(cuda_table *t, const matmul_variant *v, const matmul_case *c, diag *err);

/* Fills in the table's `checks` and `usable_variants`. */
status cuda_check_tensor_cores(cuda_table *t, bool with_wgmma, diag *err);
