/* The self-test: a backend's kernels against the reference's, bit for bit. */
#pragma once

#include "engine/forward/backend.h"

typedef struct {
    /* Called after each kernel's cases, with whether all of them matched. May be NULL. */
    kernel_report *on_kernel;
    void *user;
    int32_t head_dim, group; /* the attention shape to cover; zeros for the common ones */
    bool thorough; /* more and larger cases than the few milliseconds' worth run at start-up */
} selftest_options;

/* ERR_CHECK_FAILED, naming the first kernel that differs. */
status selftest_run(const backend *b, dtype weights, const selftest_options *options, diag *err);
