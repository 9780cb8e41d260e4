/* The product's kernels for experts, compiled for the host. */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "kernels_invariant/cuda/experts.cu"
/* NOLINTEND(bugprone-suspicious-include) */
