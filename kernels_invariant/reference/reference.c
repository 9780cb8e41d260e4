#include "kernels_invariant/reference/reference.h"

#include "base/mem.h"
#include "kernels_invariant/reference/entries.h"

static size_t kv_layer_bytes(const kernel_table *t, head_shape shape)
{
    return (size_t)shape.kv_heads * 2 * PAGE_TOKENS * (size_t)shape.head_dim *
           dtype_size(t->profile->cache_type);
}

static size_t operand_bytes(int32_t rows, int32_t columns)
{
    return (size_t)rows * (size_t)columns * sizeof(float);
}

static void close_table(kernel_table *table)
{
    reference_table *t = (reference_table *)table;
    free(t->logits);
    free(t->weights);
    free(t->ranked);
    free(t);
}

static status open_table(const profile *p, device *d, const kernel_limits *limits,
                         kernel_table **out, diag *err)
{
    (void)err;
    reference_table *t = mem_new(1, sizeof *t);
    t->base = (kernel_table){
        .profile = p,
        .device = d,
        .limits = *limits,
        .logit_rows = 64,
        .kv_layer_bytes = kv_layer_bytes,
        .packed_bytes = reference_packed_bytes,
        .operand_bytes = operand_bytes,
        .delta_cell_bytes = reference_delta_cell_bytes,
        .delta_work_bytes = reference_delta_work_bytes,
        .experts_work_bytes = reference_experts_work_bytes,
        .adapt_work_bytes = reference_adapt_work_bytes,
        .pack_weights = reference_pack_weights,
        .embed = reference_embed,
        .norm = reference_norm,
        .activate = reference_activate,
        .matmul = reference_matmul,
        .adapt = reference_adapt,
        .scale = reference_scale,
        .rope_store_kv = reference_rope_store_kv,
        .attention = reference_attention,
        .delta_net = reference_delta_net,
        .route = reference_route,
        .experts = reference_experts,
        .mix = reference_mix,
        .pool = reference_pool,
        .hash_rows = reference_hash_rows,
        .sample = reference_sample,
        .logprobs = reference_logprobs,
        .close = close_table,
    };
    t->logits = mem_new((size_t)limits->vocab, sizeof *t->logits);
    t->weights = mem_new((size_t)limits->vocab, sizeof *t->weights);
    t->ranked = mem_new((size_t)limits->vocab, sizeof *t->ranked);
    *out = &t->base;
    return OK;
}

const kernel_set reference_kernels = {
    .name = "reference", .device = DEVICE_CPU, .open = open_table};
