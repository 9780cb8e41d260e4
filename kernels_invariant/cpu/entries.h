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

enum { STREAM_AHEAD = 2048 }; /* bytes between a lone pass over weights and its prefetch */

static inline int32_t outputs_per_panel(const matrix *m)
{
    return m->gated ? HALF_PANEL : PANEL;
}

static inline int32_t panels_of(const matrix *m)
{
    return CEIL_DIV(m->outputs, outputs_per_panel(m));
}

static inline size_t panel_bytes(const matrix *m)
{
    return (size_t)m->inputs * PANEL * dtype_size(m->type);
}

/* Where a panel's outputs go, for rows from `first_row`. */
typedef struct {
    float *first;
    size_t stride;
    int32_t column, width;
} panel_outputs;

INLINE panel_outputs outputs_of(const matmul_args *a, int32_t first_row, int32_t panel)
{
    const matrix *m = a->weights;
    int32_t column = panel * outputs_per_panel(m);
    size_t stride = m->gated ? PRODUCT_CHUNK : (size_t)m->outputs;
    size_t index = m->gated ? operand_index(a->n_rows, first_row, column)
                            : (size_t)first_row * stride + (size_t)column;
    return (panel_outputs){(float *)a->out + index, stride, column,
                           MIN(m->outputs - column, outputs_per_panel(m))};
}

/* Adds the bias to n rows of a panel's sums, and writes them out. `gate` is a constant. */
INLINE void finish_rows(vf (*gate)(vf, vf), const matmul_args *a, panel_outputs to, int32_t n,
                        float (*sums)[PANEL])
{
    const matrix *m = a->weights;
    for (int32_t part = 0; m->bias && part <= m->gated; part++)
        for (int32_t j = 0; j < to.width; j += LANES) {
            vf bias = vload_some(m->bias + part * m->outputs + to.column + j, to.width - j, 0);
            for (int32_t row = 0, at = part * HALF_PANEL + j; row < n; row++)
                vstore(sums[row] + at, vload(sums[row] + at) + bias);
        }
    bool gated = m->gated, accumulate = a->accumulate;
    for (int32_t row = 0; row < n; row++) {
        float *out = to.first + (size_t)row * to.stride;
        for (int32_t j = 0; j < to.width; j += LANES) {
            vf y = vload(sums[row] + j);
            if (gated)
                vstore(out + j, gate(y, vload(sums[row] + HALF_PANEL + j)));
            else
                vstore_some(out + j, to.width - j,
                            accumulate ? vload_some(out + j, to.width - j, 0) + y : y);
        }
    }
}

/* The first key that a query sees. */
static inline int32_t first_visible(const attention_args *a, int32_t position)
{
    return a->window ? MAX(position - a->window + 1, 0) : 0;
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
    void *attention_plan; /* shared by the threads */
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
#define cpu_rope_store_kv SIMD_NAME(rope_store_kv)
#define cpu_attention SIMD_NAME(attention)
#define cpu_attention_scratch SIMD_NAME(attention_scratch)
#define cpu_attention_plan_bytes SIMD_NAME(attention_plan_bytes)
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
void cpu_rope_store_kv(kernel_table *t, const rope_args *a);
void cpu_attention(kernel_table *t, const attention_args *a);
void cpu_hash_rows(kernel_table *t, const logit_args *a);
void cpu_sample(kernel_table *t, const logit_args *a);
void cpu_logprobs(kernel_table *t, const logit_args *a);

status cpu_measure_peaks(device *d, device_peaks *out, diag *err);

/* The bytes that those entries need. */
size_t cpu_attention_scratch(const kernel_limits *limits);
size_t cpu_attention_plan_bytes(const kernel_limits *limits);
size_t cpu_logits_scratch(const kernel_limits *limits);
