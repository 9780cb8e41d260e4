/* The threaded vector kernels. One source is compiled once for each instruction set, and vectors
 * run only across independent outputs, so every width gives the reference's bits. */
#pragma once

#include "kernels_invariant/table.h"

/* A build has those of its own architecture. */
extern const kernel_set avx2_kernels, avx512_kernels, neon_kernels;
