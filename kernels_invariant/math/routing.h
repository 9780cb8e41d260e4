/* The shape of a block of experts, and a row's way through it. Shared by C and CUDA. */
#pragma once

#include <stdbool.h>

#include "kernels_invariant/math/bits.h"

enum { MAX_EXPERTS = 1024, MAX_CHOSEN_EXPERTS = 32 };

typedef struct {
    int32_t count, chosen; /* in all, and for each row */
    int32_t hidden, width; /* an expert's inputs and outputs, and its gated values */
    bool shared;           /* one more expert takes every row; its number is `count` */
} experts_shape;

typedef struct {
    int32_t expert;
    float weight;
} expert_route;

MATH_FN int32_t routes_per_row(experts_shape s)
{
    return s.chosen + s.shared;
}
