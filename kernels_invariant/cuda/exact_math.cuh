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
    /* sigmoid_gate of each. A correctly rounded division has a branch, for rare operands, that
     * nothing is moved across. So all the divisors come first, and overlap. */
    template <int N> DEVICE void gate(float (&values)[N], const float (&gates)[N])
    {
        float divisors[N];
        UNROLL
        for (int i = 0; i < N; i++)
            divisors[i] = silu_divisor(gates[i]);
        settle(divisors);
        UNROLL
        for (int i = 0; i < N; i++)
            values[i] /= divisors[i];
    }
    /* Turns each gate into its SiLU. */
    template <int N> DEVICE void silu(float (&gates)[N])
    {
        gate(gates, gates);
    }
};

/* Turns each gate into its gate_value. */
template <class Math, int N>
DEVICE void apply_gates(gate_rule rule, float (&gates)[N], float (&ups)[N])
{
    float arguments[N];
    UNROLL
    for (int i = 0; i < N; i++) {
        gate_terms t = gate_terms_of(rule, gates[i], ups[i]);
        gates[i] = t.gate, arguments[i] = t.argument, ups[i] = t.factor;
    }
    Math::gate(gates, arguments);
    UNROLL
    for (int i = 0; i < N; i++)
        gates[i] *= ups[i];
}
