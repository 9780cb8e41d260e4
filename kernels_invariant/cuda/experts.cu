#include "kernels_invariant/cuda/launch.cuh"

size_t cuda_experts_work_bytes(const kernel_table *, experts_shape)
{
    abort();
}
void cuda_route(kernel_table *, const route_args *)
{
    abort();
}
void cuda_experts(kernel_table *, const experts_args *)
{
    abort();
}
void cuda_mix(kernel_table *, const mix_args *)
{
    abort();
}
