/* The product's kernels and launchers, compiled for the host. */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "kernels_invariant/cuda/attention.cu"
#include "kernels_invariant/cuda/hash.cu"
#include "kernels_invariant/cuda/logprobs.cu"
#include "kernels_invariant/cuda/matmul.cu"
#include "kernels_invariant/cuda/portable.cu"
#include "kernels_invariant/cuda/rows.cu"
#include "kernels_invariant/cuda/sample.cu"
/* NOLINTEND(bugprone-suspicious-include) */
