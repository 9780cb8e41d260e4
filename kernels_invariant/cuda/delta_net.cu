#include "kernels_invariant/cuda/launch.cuh"

size_t cuda_delta_cell_bytes(const kernel_table *, delta_shape)
{
    abort();
}
size_t cuda_delta_work_bytes(const kernel_table *, delta_shape)
{
    abort();
}
void cuda_delta_net(kernel_table *, const delta_args *)
{
    abort();
}
