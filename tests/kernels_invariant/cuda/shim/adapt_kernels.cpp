/* The product's kernels for adapters, compiled for the host. */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "kernels_invariant/cuda/adapt.cu"
/* NOLINTEND(bugprone-suspicious-include) */
