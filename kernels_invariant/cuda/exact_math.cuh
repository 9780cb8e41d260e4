/* The contract's elementary functions, as a template argument for the steps of a kernel that the
 * fast kernels use with others. */
#pragma once

#include "kernels_invariant/cuda/launch.cuh"
#include "kernels_invariant/math/layer.h"

struct exact_math {
    DEVICE float power_of_two(float x)
    {
        return exp2_cubic(x);
    }
    DEVICE float gate(float gate, float up)
    {
        return silu_gate(gate, up);
    }
};
