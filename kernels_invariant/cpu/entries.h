/* What the CPU kernels' own files share. */
#pragma once

#include "base/mem.h"
#include "kernels_invariant/cpu/panel.h"
#include "kernels_invariant/table.h"

/* An operand is binary32 [chunk of columns][row][PRODUCT_CHUNK], so that the rows of one chunk lie
 * together however wide the operand is. */
static inline size_t operand_index(int32_t n_rows, int32_t row, int32_t column)
{
    return ((size_t)(column / PRODUCT_CHUNK) * (size_t)n_rows + (size_t)row) * PRODUCT_CHUNK +
           (size_t)(column % PRODUCT_CHUNK);
}

enum { TILE_QUERIES = 48 }; /* of one KV head, that attention takes through a page together */

static inline size_t most_query_tiles(const kernel_limits *limits)
{
    return (size_t)limits->max_rows * (size_t)limits->heads / TILE_QUERIES +
           (size_t)limits->max_spans * (size_t)limits->kv_heads;
}

/* In a KV page, in 16-bit values: the size of one head's keys, and of its keys and values. */
static inline size_t head_keys_size(int32_t head_dim)
{
    return (size_t)PAGE_TOKENS * (size_t)head_dim;
}

static inline size_t head_cache_size(int32_t head_dim)
{
    return head_keys_size(head_dim) + (size_t)PAGE_TOKENS * (size_t)ROUND_UP(head_dim, PANEL);
}

static inline uint16_t *head_cache(kv_layer cache, int32_t page, int32_t kv_head, int32_t head_dim)
{
    return (uint16_t *)((char *)cache.base + (size_t)page * cache.stride) +
           (size_t)kv_head * head_cache_size(head_dim);
}

typedef struct {
    kernel_table base;
    char *scratch; /* for each thread, `scratch_bytes` of its own */
    size_t scratch_bytes;
    void *attention_lists; /* shared by the threads */
} cpu_table;

static inline void *thread_scratch(const cpu_table *t, int thread)
{
    return t->scratch + (size_t)thread * t->scratch_bytes;
}

/* What the tasks of one entry work from. */
typedef struct {
    const cpu_table *table;
    const void *args;
} call;

static inline void run_tasks(kernel_table *t, size_t count, pool_task *task, const void *args)
{
    call c = {(const cpu_table *)t, args};
    pool_run(t->device->threads, count, task, &c);
}

#define cpu_packed_bytes SIMD_NAME(packed_bytes)
#define cpu_pack_weights SIMD_NAME(pack_weights)
#define cpu_embed SIMD_NAME(embed)
#define cpu_matmul SIMD_NAME(matmul)
#define cpu_norm SIMD_NAME(norm)
#define cpu_scale SIMD_NAME(scale)
#define cpu_rope_store_kv SIMD_NAME(rope_store_kv)
#define cpu_attention SIMD_NAME(attention)
#define cpu_attention_scratch SIMD_NAME(attention_scratch)
#define cpu_attention_lists_bytes SIMD_NAME(attention_lists_bytes)
#define cpu_hash_rows SIMD_NAME(hash_rows)
#define cpu_sample SIMD_NAME(sample)
#define cpu_logprobs SIMD_NAME(logprobs)
#define cpu_measure_peaks SIMD_NAME(measure_peaks)
#define cpu_logits_scratch SIMD_NAME(logits_scratch)

size_t cpu_packed_bytes(const matrix *m);
void cpu_pack_weights(kernel_table *t, const pack_args *a);
void cpu_embed(kernel_table *t, const embed_args *a);
void cpu_matmul(kernel_table *t, const matmul_args *a);
void cpu_norm(kernel_table *t, const norm_args *a);
void cpu_scale(kernel_table *t, const scale_args *a);
void cpu_rope_store_kv(kernel_table *t, const rope_args *a);
void cpu_attention(kernel_table *t, const attention_args *a);
void cpu_hash_rows(kernel_table *t, const logit_args *a);
void cpu_sample(kernel_table *t, const logit_args *a);
void cpu_logprobs(kernel_table *t, const logit_args *a);

status cpu_measure_peaks(device *d, device_peaks *out, diag *err);

/* The bytes that those entries need. */
size_t cpu_attention_scratch(const kernel_limits *limits);
size_t cpu_attention_lists_bytes(const kernel_limits *limits);
size_t cpu_logits_scratch(const kernel_limits *limits);
