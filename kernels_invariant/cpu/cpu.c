#include "kernels_invariant/cpu/cpu.h"

#include "kernels_invariant/cpu/entries.h"

#define QUOTE_(name) #name
#define QUOTE(name) QUOTE_(name)

static size_t kv_layer_bytes(const kernel_table *t, head_shape shape)
{
    (void)t;
    return (size_t)shape.kv_heads * head_cache_size(shape.head_dim) * sizeof(uint16_t);
}

static size_t operand_bytes(int32_t rows, int32_t columns)
{
    return (size_t)rows * (size_t)ROUND_UP(columns, PRODUCT_CHUNK) * sizeof(float);
}

static size_t all_scratch_bytes(const cpu_table *t)
{
    return (size_t)pool_threads(t->base.device->threads) * t->scratch_bytes;
}

static void close_table(kernel_table *table)
{
    cpu_table *t = (cpu_table *)table;
    table->device->ops->release(table->device, t->scratch, all_scratch_bytes(t));
    free(t->attention_lists);
    free(t);
}

static status open_table(const profile *p, device *d, const kernel_limits *limits,
                         kernel_table **out, diag *err)
{
    cpu_table *t = mem_new(1, sizeof *t);
    t->base = (kernel_table){
        .profile = p,
        .device = d,
        .limits = *limits,
        .logit_rows = 64,
        .kv_layer_bytes = kv_layer_bytes,
        .packed_bytes = cpu_packed_bytes,
        .operand_layout = {.chunk = PRODUCT_CHUNK},
        .operand_bytes = operand_bytes,
        .delta_cell_bytes = cpu_delta_cell_bytes,
        .delta_work_bytes = cpu_delta_work_bytes,
        .experts_work_bytes = cpu_experts_work_bytes,
        .adapt_work_bytes = cpu_adapt_work_bytes,
        .pack_weights = cpu_pack_weights,
        .embed = cpu_embed,
        .norm = cpu_norm,
        .activate = cpu_activate,
        .matmul = cpu_matmul,
        .adapt = cpu_adapt,
        .scale = cpu_scale,
        .rope_store_kv = cpu_rope_store_kv,
        .attention = cpu_attention,
        .delta_net = cpu_delta_net,
        .route = cpu_route,
        .experts = cpu_experts,
        .mix = cpu_mix,
        .pool = cpu_pool,
        .hash_rows = cpu_hash_rows,
        .sample = cpu_sample,
        .logprobs = cpu_logprobs,
        .close = close_table,
    };
    size_t most = MAX(cpu_attention_scratch(limits), cpu_logits_scratch(limits));
    t->scratch_bytes = ROUND_UP(MAX(most, cpu_matmul_scratch()), 4096);
    t->attention_lists = mem_new(cpu_attention_lists_bytes(limits), 1);
    void *scratch = NULL;
    status s = d->ops->alloc(d, all_scratch_bytes(t), "the kernels' scratch memory", &scratch, err);
    t->scratch = scratch;
    if (s != OK)
        close_table(&t->base);
    *out = s == OK ? &t->base : NULL;
    return s;
}

const kernel_set SIMD_NAME(kernels) = {.name = QUOTE(SIMD_SET),
                                       .device = DEVICE_CPU,
                                       .needs = SIMD_NEEDS,
                                       .open = open_table,
                                       .measure_peaks = cpu_measure_peaks};
