/* The product's kernels for experts, compiled for the host. */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "kernels_invariant/cuda/experts_groups.cu"
#include "kernels_invariant/cuda/experts_matmul.cu"
#include "kernels_invariant/cuda/experts_portable.cu"
#include "kernels_invariant/cuda/route.cu"
/* NOLINTEND(bugprone-suspicious-include) */
