/* RoPE, the KV cache, and attention. */
#include "base/mem.h"
#include "kernels_invariant/math/layer.h"
#include "kernels_invariant/reference/entries.h"

enum { KEYS, VALUES };

static void *cache_vector(const profile *rules, int32_t head_dim, kv_layer cache, int32_t page,
                          int32_t offset, int32_t kv_head, int which)
{
    size_t index = ((size_t)kv_head * 2 + (size_t)which) * PAGE_TOKENS + (size_t)offset;
    return (char *)cache.base + (size_t)page * cache.stride +
           index * (size_t)head_dim * dtype_size(rules->cache_type);
}

static float *head_vector(head_shape shape, const float *qkv, int32_t row, int32_t head)
{
    size_t heads = (size_t)shape.heads + 2 * (size_t)shape.kv_heads;
    return (float *)qkv + ((size_t)row * heads + (size_t)head) * (size_t)shape.head_dim;
}

static void prepare_head(const kernel_table *t, const rope_args *a, int32_t row, int32_t head)
{
    int32_t dim = a->shape.head_dim, half = (dim - a->unturned) / 2, kv_heads = a->shape.kv_heads;
    int32_t kv = head - a->shape.heads; /* negative for a query */
    float *x = head_vector(a->shape, a->qkv, row, head);
    if (kv < kv_heads) {
        const float *weight = kv < 0 ? a->q_norm : a->k_norm;
        const float *turn = a->rotations + (size_t)a->rows.positions[row] * 2 * (size_t)half;
        if (weight)
            reference_rms_norm(x, weight, dim, a->eps, x);
        for (int32_t i = 0; i < half; i++)
            rotate_pair(&x[i], &x[half + i], turn[i], turn[half + i]);
    } else if (a->v_norm) {
        reference_rms_norm(x, NULL, dim, a->eps, x);
    }
    for (int32_t i = 0; kv < 0 && a->query_gains && i < dim; i++)
        x[i] *= a->query_gains[a->rows.positions[row]];
    for (int32_t i = 0; i < dim; i++) {
        if (isnan(x[i]))
            a->faults[row] = 1;
        x[i] = saturate_to(x[i], t->profile->limit);
    }
    if (kv < 0)
        return;
    int32_t slot = a->rows.slots[row];
    void *to = cache_vector(t->profile, dim, a->cache, slot / PAGE_TOKENS, slot % PAGE_TOKENS,
                            kv % kv_heads, kv < kv_heads ? KEYS : VALUES);
    for (int32_t i = 0; i < dim; i++)
        dtype_store(t->profile->cache_type, to, (size_t)i, x[i]);
}

void reference_rope_store_kv(kernel_table *t, const rope_args *a)
{
    for (int32_t row = 0; row < a->rows.n_rows; row++)
        for (int32_t head = 0; head < a->shape.heads + 2 * a->shape.kv_heads; head++)
            prepare_head(t, a, row, head);
}

/* One head of one row, which sees the keys from `first` to `last`, both included. */
typedef struct {
    const profile *rules;
    const attention_args *args;
    const int32_t *pages;
    const float *q;
    int32_t head, kv_head, first, last;
} query;

typedef struct {
    float peak, sum, out[MAX_HEAD_DIM];
} partial;

/* The weight of `score` beside the larger `peak`. */
static float weigh(const query *q, float score, float peak)
{
    float x =
        (score - peak) * attention_scale(q->rules->block, q->args->shape.head_dim, q->args->scale);
    return q->rules->block ? exp2_cubic(x) : exp_f32(x);
}

static bool sees(const query *q, int32_t page, int32_t j)
{
    return q->first <= page * PAGE_TOKENS + j && page * PAGE_TOKENS + j <= q->last;
}

static float cached(const query *q, int32_t page, int32_t j, int which, int32_t d)
{
    if (!sees(q, page, j))
        return 0.0f;
    return dtype_load(q->rules->cache_type,
                      cache_vector(q->rules, q->args->shape.head_dim, q->args->cache,
                                   q->pages[page], j, q->kv_head, which),
                      (size_t)d);
}

static void add_page(const query *q, int32_t page, partial *p)
{
    const profile *rules = q->rules;
    int32_t dim = q->args->shape.head_dim;
    float weights[PAGE_TOKENS], key[MAX_HEAD_DIM], column[PAGE_TOKENS], peak = p->peak;
    for (int32_t j = 0; j < PAGE_TOKENS; j++) {
        weights[j] = -INFINITY;
        if (!sees(q, page, j))
            continue;
        for (int32_t d = 0; d < dim; d++)
            key[d] = cached(q, page, j, KEYS, d);
        weights[j] = reference_chain(rules, q->q, key, (size_t)dim, 0.0f);
        peak = MAX(peak, weights[j]);
    }
    for (int32_t j = 0; j < PAGE_TOKENS; j++)
        weights[j] = weigh(q, weights[j], peak);

    float factor = weigh(q, p->peak, peak);
    p->peak = peak;
    for (int32_t d = 0; d < dim; d++) {
        for (int32_t j = 0; j < PAGE_TOKENS; j++)
            column[j] = cached(q, page, j, VALUES, d);
        p->out[d] = reference_chain(rules, weights, column, PAGE_TOKENS, p->out[d] * factor);
    }
    if (rules->block) {
        for (int32_t j = 0; j < PAGE_TOKENS; j++)
            column[j] = 1.0f;
        p->sum = reference_chain(rules, weights, column, PAGE_TOKENS, p->sum * factor);
    } else {
        p->sum = fmaf(p->sum, factor, reference_tree(weights, PAGE_TOKENS));
    }
}

static void attend(const query *q, float *out)
{
    int32_t dim = q->args->shape.head_dim, last_page = q->last / PAGE_TOKENS;
    partial total = {.peak = EMPTY_PEAK};
    for (int32_t page = q->first / PAGE_TOKENS; page <= last_page;) {
        partial segment = {.peak = EMPTY_PEAK};
        do
            add_page(q, page++, &segment);
        while (page <= last_page && page % SEGMENT_PAGES);

        float peak = MAX(total.peak, segment.peak);
        float a = weigh(q, total.peak, peak), b = weigh(q, segment.peak, peak);
        total.peak = peak;
        total.sum = fold_value(total.sum, a, segment.sum, b);
        for (int32_t d = 0; d < dim; d++)
            total.out[d] = fold_value(total.out[d], a, segment.out[d], b);
    }
    if (q->args->sinks)
        total.sum = sum_with_sink(total.sum, total.peak, attention_scale(0, dim, q->args->scale),
                                  q->args->sinks[q->head]);
    for (int32_t d = 0; d < dim; d++)
        out[d] = normalise(total.out[d], total.sum);
}

void reference_attention(kernel_table *t, const attention_args *a)
{
    int32_t heads = a->shape.heads, group = heads / a->shape.kv_heads;
    for (int32_t s = 0; s < a->rows.n_spans; s++) {
        const row_span *rows = &a->rows.spans[s];
        for (int32_t i = 0; i < rows->n_rows * heads; i++) {
            int32_t row = rows->first_row + i / heads, head = i % heads;
            int32_t position = rows->first_position + i / heads;
            query q = {.rules = t->profile,
                       .args = a,
                       .pages = a->rows.pages + rows->first_page,
                       .q = head_vector(a->shape, a->qkv, row, head),
                       .head = head,
                       .kv_head = head / group,
                       .first = first_key(position, a->window),
                       .last = a->both_ways ? rows->first_position + rows->n_rows - 1 : position};
            size_t first = ((size_t)row * heads + head) * a->shape.head_dim;
            float *out = (float *)a->out + first;
            attend(&q, out);
            for (int32_t d = 0; a->gate && d < a->shape.head_dim; d++)
                out[d] = sigmoid_gate(a->gate[first + d], out[d]);
        }
    }
}
