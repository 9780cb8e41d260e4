/* The self-test of a group's gather: every share must end with every piece's bits. */
#pragma once

#include "base/device/group.h"
#include "kernels_invariant/finding.h"

typedef struct {
    int32_t rows;
    int32_t columns, step; /* share i has columns + i x step */
    bool operands;         /* in the layout that the device's kernels have for them */
    bool only_first;       /* gets the whole */
    bool second_is_empty;
    bool as_graph; /* two more steps follow, from one recording */
    int32_t parts;
} gather_case;

/* A step gathers twice, and the pieces change in between. Differences are counted in `f`. */
status gather_compare(device_group *g, gather_case c, kernel_finding *f, diag *err);

/* Compares a few small cases, as the kernel "gather". ERR_CHECK_FAILED names the device. */
status selftest_gather(device_group *g, const examiner *e, diag *err);
