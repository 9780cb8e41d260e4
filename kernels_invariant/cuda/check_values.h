/* Inputs that tell one tensor core from another. */
#pragma once

#include "base/random.h"
#include "kernels_invariant/cuda/entries.h"

/* A family is one corner of the step: family 0 has ordinary values. */
enum { STEP_FAMILIES = 12 };

typedef enum { LEFT_FACTOR, RIGHT_FACTOR, ADDEND } step_operand;

const char *family_name(int family);

/* The bits of a binary32 value. A factor is the upper half. */
uint32_t family_value(int family, step_operand operand, rng *r);

void fill_step_case(step_case *c, int family, rng *r);
