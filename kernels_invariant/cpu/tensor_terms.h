/* tensor_product a term at a time: for any values, and with little to prepare. */
#pragma once

#include "kernels_invariant/cpu/panel.h"

/* Whatever the mode, the chains start from c. */
#define tensor_terms SIMD_NAME(tensor_terms)
void tensor_terms(const profile *rules, const product *p);
