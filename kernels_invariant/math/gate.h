/* How a gated matrix's two parts become one value. Shared by C and CUDA. */
#pragma once

#include "kernels_invariant/math/layer.h"

typedef enum { GATE_SILU, GATE_GELU, GATE_CLAMPED } gate_function;

/* All zeros is SiLU. */
typedef struct {
    gate_function function;
    float limit, slope; /* clamped */
} gate_rule;

/* GELU in its tanh form is x sigmoid(x (LINEAR + CUBIC x²)). */
#define GELU_LINEAR 0x1.988454p0f
#define GELU_CUBIC 0x1.2444f2p-4f

/* Each function is factor x gate x sigmoid(argument). */
typedef struct {
    float gate, argument, factor;
} gate_terms;

/* A NaN passes the clamps. */
MATH_FN gate_terms gate_terms_of(gate_rule rule, float gate, float up)
{
    gate_terms t = {gate, gate, up};
    if (rule.function == GATE_GELU)
        t.argument = gate * fmaf(gate * gate, GELU_CUBIC, GELU_LINEAR);
    if (rule.function == GATE_CLAMPED) {
        t.gate = gate > rule.limit ? rule.limit : gate;
        t.argument = t.gate * rule.slope;
        t.factor = (up > rule.limit ? rule.limit : up < -rule.limit ? -rule.limit : up) + 1.0f;
    }
    return t;
}

MATH_FN float gate_value(gate_rule rule, float gate, float up)
{
    gate_terms t = gate_terms_of(rule, gate, up);
    return sigmoid_gate(t.argument, t.gate) * t.factor;
}
