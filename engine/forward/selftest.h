/* The self-test: a backend's kernels against the reference's, bit for bit. */
#pragma once

#include "engine/forward/backend.h"
#include "engine/forward/trials/trials.h"

typedef struct {
    examiner examiner; /* with no `report`, the user is told of variants that are left unused */
    int32_t head_dim, group;      /* the attention shape to cover; zeros for the common ones */
    bool quantised;               /* the kernels for codes too */
    const weight_format *formats; /* a model's own, which are then tried in place of the usual */
    size_t n_formats;
    unsigned with;      /* as a trial has it: the kernels for those too */
    delta_shape delta;  /* a model's own, likewise */
    gate_function gate; /* and its gate rule */
    bool thorough;      /* more and larger cases than the few milliseconds' worth run at start-up */
} selftest_options;

/* Runs every kernel, whatever the others did, unless one crashes the device. ERR_CHECK_FAILED names
 * the first that failed and that the backend cannot do without. A shape that the table has no
 * kernels for is refused first, with check_shape's error. */
status selftest_run(const backend *b, dtype weights, const selftest_options *options, diag *err);
