#include "kernels_fast/cuda/entries.h"
#include "kernels_fast/fast.h"

static void fast_matmul(kernel_table *table, const matmul_args *a)
{
    cuda_table *t = (cuda_table *)table;
    split_choice choice = choose_split(t, a);
    if (choice.variant)
        choice.variant->launch(t, a, choice.ways);
    else
        cuda_tensor_matmul(table, a);
}

static status take_over(unsigned operations, kernel_table **table, diag *err)
{
    kernel_table *t = *table;
    if (!uses_tiles(t))
        return diag_set(err, ERR_UNAVAILABLE,
                        "fast mode on a GPU needs a bf16 checkpoint under %s, and this is %s; use "
                        "--mode invariant or --device cpu",
                        profile_of_gpu(t->device->capability)->name, t->profile->name);
    if (operations & FAST_MATMUL)
        t->matmul = fast_matmul;
    if (operations & FAST_ATTENTION)
        t->attention = cuda_fast_attention;
    return OK;
}

const fast_set cuda_mma_fast_set = {&cuda_mma_kernels, take_over};
const fast_set cuda_fast_set = {&cuda_kernels, take_over};
