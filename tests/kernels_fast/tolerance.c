#include "tests/kernels_fast/tolerance.h"

#include <math.h>

#include "base/mem.h"
#include "kernels_invariant/math/bits.h"
#include "tests/support/support.h"

double error_between(buf got, buf want)
{
    ck_assert(got.n == want.n && want.n > 0);
    size_t count = want.n / sizeof(float);
    double worst = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        double a = dtype_load(DTYPE_F32, got.at, i), b = dtype_load(DTYPE_F32, want.at, i);
        worst = isfinite(a - b) ? MAX(worst, fabs(a - b)) : INFINITY;
        squares += b * b;
    }
    return worst / sqrt(squares / (double)count);
}

bool within_tolerance(const kernel_table *t, buf got, buf want)
{
    return error_between(got, want) <= (t->profile->block ? TOLERANCE_BF16 : TOLERANCE_F32);
}

double assert_close(kernel_table *t, const trial *which, int number, dtype weights)
{
    buf got = transcript_of(t, which, number, weights);
    buf want = reference_transcript(t, which, number, weights);
    double error = error_between(got, want);
    ck_assert_msg(within_tolerance(t, got, want),
                  "%s, %s, %s weights, head size %d: case %d is off by %g", which->kernel,
                  t->profile->name, dtype_name(weights), t->limits.head_dim, number, error);
    buf_free(&got);
    buf_free(&want);
    return error;
}

double assert_all_close(kernel_table *t, const trial *which, dtype weights)
{
    double worst = 0;
    for (int number = 0; number < which->cases; number++)
        worst = fmax(worst, assert_close(t, which, number, weights));
    return worst;
}
