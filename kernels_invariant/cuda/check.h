/* The part of the self-test that the kernel table hides from its callers: the tensor-core step, and
 * each matmul variant; those for codes only if the table's limits allow for any. The trials reach
 * the experts' variants. No list of GPUs is trusted to say how one rounds. */
#pragma once

#include "kernels_invariant/cuda/entries.h"

typedef struct {
    int32_t outputs, rows, inputs;
    bool gated, biased, accumulate;
    gate_function gate;
    bool extreme; /* subnormals, overflow, infinities and NaNs, in place of ordinary values */
    weight_format format; /* for a variant of quantised matrices */
} matmul_case;

/* Each adds to `f` what it compares, and fails only if the device does. */
status cuda_check_steps(cuda_table *t, buf *recording, kernel_finding *f, diag *err);
status cuda_check_matmul(cuda_table *t, const profile *rules, const matmul_variant *v,
                         const matmul_case *c, kernel_finding *f, diag *err);

/* As kernel_set.examine. */
status cuda_examine(kernel_table *table, const examiner *e, profile *rules, diag *err);
