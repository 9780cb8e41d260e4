/* What the CPU kernels' own files share. */
#pragma once

#include "base/mem.h"
#include "kernels_invariant/cpu/panel.h"
#include "kernels_invariant/cpu/simd_math.h"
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

/* Query i of a span and KV head is row i / group, and head i % group of the group. */
typedef struct {
    const row_span *span;
    int32_t kv_head, first_query, n_queries;
    int32_t begin_page, end_page; /* of the keys that they see */
} query_tile;

typedef struct {
    int32_t row, column; /* in q, and in the output */
    int32_t last_key;    /* its own position, unless it sees both ways and so has no window */
} query_place;

static inline query_place place_of(const attention_args *a, const query_tile *t, int32_t i)
{
    int32_t group = a->shape.heads / a->shape.kv_heads, query = t->first_query + i;
    return (query_place){t->span->first_row + query / group,
                         (t->kv_head * group + query % group) * a->shape.head_dim,
                         t->span->first_position +
                             (a->both_ways ? t->span->n_rows - 1 : query / group)};
}

/* Walks a step's tiles, from one that has only the first span. False after the last. */
static inline bool next_tile(const attention_args *a, query_tile *t)
{
    int32_t group = a->shape.heads / a->shape.kv_heads;
    t->first_query += t->n_queries;
    if (t->first_query == t->span->n_rows * group) {
        t->first_query = 0;
        t->kv_head = (t->kv_head + 1) % a->shape.kv_heads;
        if (t->kv_head == 0 && ++t->span == a->rows.spans + a->rows.n_spans)
            return false;
    }
    t->n_queries = MIN(t->span->n_rows * group - t->first_query, TILE_QUERIES);
    t->begin_page = first_key(place_of(a, t, 0).last_key, a->window) / PAGE_TOKENS;
    t->end_page = place_of(a, t, t->n_queries - 1).last_key / PAGE_TOKENS + 1;
    return true;
}

static inline const uint16_t *keys_of(const attention_args *a, const query_tile *t, int32_t page)
{
    return head_cache(a->cache, a->rows.pages[t->span->first_page + page], t->kv_head,
                      a->shape.head_dim);
}

static inline const float *query_at(const attention_args *a, query_place at)
{
    size_t width = (size_t)(a->shape.heads + 2 * a->shape.kv_heads) * (size_t)a->shape.head_dim;
    return a->qkv + (size_t)at.row * width + at.column;
}

static inline float sink_of(const attention_args *a, query_place at)
{
    return a->sinks[at.column / a->shape.head_dim];
}

/* Gates the values, and stores them in runs that each end with a chunk of the operand. */
static inline void store_output(const attention_args *a, query_place at, float *values)
{
    size_t first = (size_t)at.row * (size_t)a->shape.heads * (size_t)a->shape.head_dim + at.column;
    for (int32_t d = 0, dim = a->shape.head_dim; a->gate && d < dim; d += LANES)
        vstore_some(values + d, dim - d,
                    vsigmoid_gate(vload_some(a->gate + first + d, dim - d, 0),
                                  vload_some(values + d, dim - d, 0)));
    for (int32_t d = 0, n; d < a->shape.head_dim; d += n) {
        n = MIN(a->shape.head_dim - d, PRODUCT_CHUNK - (at.column + d) % PRODUCT_CHUNK);
        float *out = (float *)a->out + operand_index(a->rows.n_rows, at.row, at.column + d);
        for (int32_t i = 0; i < n; i += LANES)
            vstore_some(out + i, n - i, vload_some(values + d + i, n - i, 0));
    }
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

/* Rows in one task. Fewer than this cost less than waking another thread. */
enum { TASK_ROWS = 16 };

static inline int32_t task_end(size_t index, int32_t n_rows)
{
    return MIN(((int32_t)index + 1) * TASK_ROWS, n_rows);
}

static inline void run_tasks(kernel_table *t, size_t count, pool_task *task, const void *args)
{
    call c = {(const cpu_table *)t, args};
    pool_run(t->device->threads, count, task, &c);
}

#define cpu_packed_bytes SIMD_NAME(packed_bytes)
#define cpu_pack_weights SIMD_NAME(pack_weights)
#define cpu_embed SIMD_NAME(embed)
#define cpu_matmul SIMD_NAME(matmul)
#define cpu_matmul_scratch SIMD_NAME(matmul_scratch)
#define cpu_norm SIMD_NAME(norm)
#define cpu_activate SIMD_NAME(activate)
#define cpu_pool SIMD_NAME(pool)
#define cpu_adapt SIMD_NAME(adapt)
#define cpu_adapt_work_bytes SIMD_NAME(adapt_work_bytes)
#define cpu_scale SIMD_NAME(scale)
#define cpu_rope_store_kv SIMD_NAME(rope_store_kv)
#define cpu_attention SIMD_NAME(attention)
#define cpu_attention_scratch SIMD_NAME(attention_scratch)
#define cpu_attention_lists_bytes SIMD_NAME(attention_lists_bytes)
#define cpu_delta_cell_bytes SIMD_NAME(delta_cell_bytes)
#define cpu_delta_work_bytes SIMD_NAME(delta_work_bytes)
#define cpu_delta_net SIMD_NAME(delta_net)
#define cpu_experts_work_bytes SIMD_NAME(experts_work_bytes)
#define cpu_route SIMD_NAME(route)
#define cpu_experts SIMD_NAME(experts)
#define cpu_mix SIMD_NAME(mix)
#define cpu_matmul_task SIMD_NAME(matmul_task)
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
void cpu_activate(kernel_table *t, const activate_args *a);
void cpu_pool(kernel_table *t, const pool_args *a);
void cpu_adapt(kernel_table *t, const adapt_args *a);
void cpu_scale(kernel_table *t, const scale_args *a);
void cpu_rope_store_kv(kernel_table *t, const rope_args *a);
void cpu_attention(kernel_table *t, const attention_args *a);
void cpu_delta_net(kernel_table *t, const delta_args *a);
void cpu_route(kernel_table *t, const route_args *a);
void cpu_experts(kernel_table *t, const experts_args *a);
void cpu_mix(kernel_table *t, const mix_args *a);
void cpu_hash_rows(kernel_table *t, const logit_args *a);
void cpu_sample(kernel_table *t, const logit_args *a);
void cpu_logprobs(kernel_table *t, const logit_args *a);

/* One task of a matmul_cut. */
void cpu_matmul_task(void *cut, size_t index, int thread);

status cpu_measure_peaks(device *d, device_peaks *out, diag *err);

/* The bytes that those entries need. */
size_t cpu_delta_cell_bytes(const kernel_table *t, delta_shape shape);
size_t cpu_delta_work_bytes(const kernel_table *t, delta_shape shape);
size_t cpu_adapt_work_bytes(const kernel_table *t, const adaptation *with);
size_t cpu_experts_work_bytes(const kernel_table *t, experts_shape shape);
size_t cpu_matmul_scratch(void);
size_t cpu_attention_scratch(const kernel_limits *limits);
size_t cpu_attention_lists_bytes(const kernel_limits *limits);
size_t cpu_logits_scratch(const kernel_limits *limits);
