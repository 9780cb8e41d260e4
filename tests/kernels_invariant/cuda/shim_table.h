/* Opening the CUDA kernels on the shim, and comparing them with the reference. */
#pragma once

#include "kernels_invariant/cuda/check.h"
#include "tests/kernels_invariant/cuda/shim/shim.h"
#include "tests/kernels_invariant/trial_runs.h"

/* The shim, as a GPU of that capability. */
device *open_shim(int capability);

/* On a device of its own. */
cuda_table *open_table(int capability, const char *profile_name, kernel_limits limits);

/* A small table of the GPU's own tensor profile. */
cuda_table *open_tensor_table(int capability);
void close_with_device(cuda_table *t);

/* Whether the table's transcript of that case is the reference's. */
bool case_matches(kernel_table *t, const trial *which, int number, dtype weights);

/* Any failure of the device counts as a stall. */
kernel_finding check_variant(cuda_table *t, const matmul_variant *v, matmul_case c);

/* Whether a portable-1 table's matmul of that many inputs is the reference's. */
bool long_product_matches(kernel_table *t, int32_t inputs);

extern const kernel_limits small_limits;
