/* Comparing a table's fast entries with the reference, on the self-test's ragged cases. */
#pragma once

#include "tests/kernels_invariant/trial_runs.h"

/* The largest error in a case, as a share of the root mean square of its results. */
#define TOLERANCE_F32 1e-3  /* where operands are binary32: portable-1 */
#define TOLERANCE_BF16 3e-2 /* where the reference rounds them to bf16: the tensor profiles */

/* Infinite if any result is not finite. */
double error_between(buf got, buf want);
transcript_test within_tolerance;

/* Fails the test if the case is outside the tolerance for `t`'s profile. Returns its error. */
double assert_close(kernel_table *t, const trial *which, int number, dtype weights);

/* The same for each case, and returns the largest. */
double assert_all_close(kernel_table *t, const trial *which, dtype weights);
