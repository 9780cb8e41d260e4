/* The product's kernels for gathering, compiled for the host. */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "kernels_invariant/cuda/gather.cu"
/* NOLINTEND(bugprone-suspicious-include) */
