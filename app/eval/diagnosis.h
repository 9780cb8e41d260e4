/* The whole self-test of a machine: every kernel, under every profile that the device runs.
 *
 * A kernel that crashes takes its process's GPU with it, and one that hangs keeps it. So the
 * kernels run in a child process, and after either a new child goes on with the next kernel. */
#pragma once

#include "engine/forward/backend.h"

typedef struct {
    char device[DEVICES_TEXT];
    const kernel_set *set;
    const profile *profile;
    dtype weights;
    kernel_finding found;
} diagnosis_row;

typedef struct {
    backend_options backend; /* --isa and --arithmetic narrow what is run */
    double patience;         /* seconds that one of a GPU's kernels may take */
    const char *record_path; /* for a GPU's tensor-core steps, or NULL */
    void (*on_row)(void *user, const diagnosis_row *row); /* once each, as they are known */
    void *user;
} diagnosis_options;

/* What the kernels do is told in rows, and is no error. The caller must have no other thread, and
 * must not have used a GPU. */
status diagnose(const diagnosis_options *options, diag *err);
