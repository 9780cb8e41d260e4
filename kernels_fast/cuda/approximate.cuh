/* The hardware's approximate instructions, which the invariant kernels may not use. A host
 * compiler gets the two twins from the tests. */
#pragma once

#include "kernels_invariant/cuda/exact_math.cuh"

#ifdef __CUDACC__

/* Within 2 units in the last place. Subnormal results are 0. */
DEVICE float approximate_exp2(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* Within 1 unit in the last place. */
DEVICE float approximate_reciprocal(float x)
{
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

#endif

/* Takes the place of exact_math. */
struct approximate_math {
    DEVICE float power_of_two(float x)
    {
        return approximate_exp2(x);
    }
    template <int N> DEVICE void gate(float (&values)[N], const float (&gates)[N])
    {
        UNROLL
        for (int i = 0; i < N; i++)
            values[i] *= approximate_reciprocal(1.0f + approximate_exp2(gates[i] * -EXP_LOG2E));
    }
};
