/* The product's kernels for DeltaNet, compiled for the host. */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "kernels_invariant/cuda/delta_net.cu"
/* NOLINTEND(bugprone-suspicious-include) */
