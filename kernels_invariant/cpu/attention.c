/* Attention. The queries that share a KV head, across heads and rows, go through each page
 * together as a tile, so each page is two small panel products with a softmax between them. */
#include "kernels_invariant/cpu/entries.h"
#include "kernels_invariant/cpu/simd_math.h"

enum {
    PAGE_VECTORS = PAGE_TOKENS / LANES,
    /* With fewer tiles than this for each thread, segments become tasks of their own. */
    TILES_PER_THREAD = 4,
    MAX_SPLITS = 4096,
    SPLIT_FLOATS = 1 << 20,
};

typedef struct {
    query_tile queries;
    float *partials; /* if it is split: a state for each of its segments */
} tile;

typedef struct {
    const tile *tile;
    int32_t segment;
} split;

typedef struct {
    split splits[MAX_SPLITS];
    float partials[SPLIT_FLOATS];
    tile tiles[];
} task_lists;

/* A tile's state has a row for each query: its output, in whole panels; a panel whose first
 * column is its sum; and then its peak. */
static size_t sum_at(int32_t head_dim)
{
    return (size_t)ROUND_UP(head_dim, PANEL);
}

static size_t peak_at(int32_t head_dim)
{
    return sum_at(head_dim) + PANEL;
}

static size_t state_stride(int32_t head_dim)
{
    return peak_at(head_dim) + HALF_PANEL;
}

typedef struct {
    float weights[TILE_QUERIES][PAGE_TOKENS];
    float ones[PAGE_TOKENS];
    uint16_t by_query[PAGE_TOKENS * PANEL]; /* weights, as a panel with a query for each column */
    int32_t first_key[TILE_QUERIES], last_key[TILE_QUERIES];
    float areas[]; /* the queries, a segment's state, and the total's: TILE_QUERIES rows each */
} workspace;

/* One thread's view of one tile. */
typedef struct {
    const attention_args *args;
    const profile *rules;
    const query_tile *tile;
    int32_t dim;
    size_t stride;
    float scale;
    workspace *w;
    float *queries, *segment, *total;
} view;

size_t cpu_attention_scratch(const kernel_limits *limits)
{
    return sizeof(workspace) + 3 * TILE_QUERIES * state_stride(limits->head_dim) * sizeof(float);
}

size_t cpu_attention_lists_bytes(const kernel_limits *limits)
{
    return sizeof(task_lists) + most_query_tiles(limits) * sizeof(tile);
}

static view view_of(const call *c, const tile *t, int thread)
{
    const attention_args *a = c->args;
    const profile *rules = c->table->base.profile;
    view v = {.args = a,
              .rules = rules,
              .tile = &t->queries,
              .dim = a->shape.head_dim,
              .stride = state_stride(a->shape.head_dim),
              .scale = attention_scale(rules->block, a->shape.head_dim, a->scale),
              .w = thread_scratch(c->table, thread)};
    v.queries = v.w->areas;
    v.segment = v.queries + TILE_QUERIES * v.stride;
    v.total = v.segment + TILE_QUERIES * v.stride;
    return v;
}

static void gather_queries(const view *v)
{
    for (int32_t i = 0; i < v->tile->n_queries; i++) {
        query_place at = place_of(v->args, v->tile, i);
        const float *q = query_at(v->args, at);
        for (int32_t d = 0, dim = v->dim; d < dim; d += LANES)
            vstore(v->queries + i * v->stride + d, vload_some(q + d, dim - d, 0));
        v->w->last_key[i] = at.last_key;
        v->w->first_key[i] = first_key(v->w->last_key[i], v->args->window);
    }
    for (size_t i = 0; v->rules->block && i < COUNT_OF(v->w->ones); i++)
        v->w->ones[i] = 1.0f;
}

static void clear_state(const view *v, float *state)
{
    memset(state, 0, (size_t)v->tile->n_queries * v->stride * sizeof(float));
    for (int32_t i = 0; i < v->tile->n_queries; i++)
        state[i * v->stride + peak_at(v->dim)] = EMPTY_PEAK;
}

INLINE vf weigh(bool tensor, vf score, float peak, float scale)
{
    return tensor ? vexp2_cubic((score - peak) * scale) : vexp((score - peak) * scale);
}

/* Hides those of `count` keys that query i does not see, which may be anything. Returns the largest
 * score. */
INLINE float mask_scores(int count, workspace *w, int32_t i, int32_t start)
{
    int32_t first = w->first_key[i] - start, last = w->last_key[i] - start;
    float *scores = w->weights[i];
    if (first > 0 || last < count - 1)
        for (int j = first > 0 || last < 0 ? 0 : last / LANES * LANES; j < count; j += LANES) {
            vi seen = (vlanes() + j >= first) & (vlanes() + j <= last);
            vstore(scores + j, vselect(seen, vload(scores + j), vsplat(-INFINITY)));
        }
    vf largest = vload(scores);
    UNROLL
    for (int j = LANES; j < count; j += LANES)
        largest = vmax(largest, vload(scores + j));
    return vlargest(largest);
}

/* Turns one query's scores into weights, and returns their tree. Keys beyond `count` would weigh
 * +0, which changes no sum. */
INLINE float weigh_scores(bool tensor, int count, float *scores, float peak, float scale)
{
    vf weights[PAGE_VECTORS];
    const int vectors = count / LANES, n = MIN(vectors, ABREAST);
    UNROLL
    for (int j = 0; j < vectors; j += n) {
        vf *x = weights + j;
        EACH_ABREAST (v, n) {
            x[v] = (vload(scores + (j + v) * LANES) - peak) * scale;
            x[v] = tensor ? vexp2_cubic(x[v]) : x[v];
        }
        if (!tensor)
            vexp_each(x, n);
        EACH_ABREAST (v, n)
            vstore(scores + (j + v) * LANES, x[v]);
    }
    return vtree_of(weights, vectors);
}

/* Turns a page's first `count` scores into weights, and rescales what came before. `tensor` is a
 * constant, and so is `count`, a power of two. */
INLINE void softmax_page(bool tensor, int count, const view v, int32_t start, float *state)
{
    int32_t n = v.tile->n_queries;
    size_t sum = sum_at(v.dim), peak = peak_at(v.dim);
    _Alignas(64) float peaks[TILE_QUERIES], factors[TILE_QUERIES];
    for (int32_t i = 0; i < n; i++) {
        float before = state[i * v.stride + peak], largest = mask_scores(count, v.w, i, start);
        state[i * v.stride + peak] = peaks[i] = MAX(before, largest);
        factors[i] = before - peaks[i];
    }
    for (int32_t i = 0; i < n; i += LANES)
        vstore(factors + i, weigh(tensor, vload_some(factors + i, n - i, 0), 0.0f, v.scale));

    for (int32_t i = 0; i < n; i++) {
        float *row = state + i * v.stride, factor = factors[i];
        float added = weigh_scores(tensor, count, v.w->weights[i], peaks[i], v.scale);
        row[sum] = tensor ? row[sum] * factor : fmaf(row[sum], factor, added);
        /* Skipping a factor of 1 saves less than its branch costs, unless the head is wide. */
        for (size_t d = 0; (sum == PANEL || factor != 1.0f) && d < sum; d += PANEL) {
            UNROLL
            for (size_t j = d; j < d + PANEL; j += LANES)
                vstore(row + j, vload(row + j) * factor);
        }
    }
}

/* A tensor profile sums each query's weights by a product with ones. The ones are the row, which
 * gives every lane a query. */
static void sum_weights(const view *v, int32_t keys, float *state)
{
    workspace *w = v->w;
    for (int32_t first = 0; first < v->tile->n_queries; first += PANEL) {
        int32_t n = MIN(v->tile->n_queries - first, PANEL);
        float *sum = state + first * v->stride + sum_at(v->dim), sums[PANEL] = {0};
        if (n < PANEL)
            memset(w->by_query, 0, sizeof w->by_query);
        for (int32_t i = 0; i < n; i++) {
            uint16_t *column = w->by_query + panel_index(DTYPE_BF16, 0, (size_t)i);
            sums[i] = sum[i * v->stride];
            for (int32_t j = 0; j < keys; j += LANES) {
                uint32_t rounded[LANES];
                vstore(rounded, vround_bf16(vload(w->weights[first + i] + j)));
                FENCE; /* loads take the lanes apart faster than shuffles */
                UNROLL
                for (int lane = 0; lane < LANES; lane++)
                    column[(j + lane) * PANEL] = (uint16_t)(rounded[lane] >> 16);
            }
        }
        tensor_product(v->rules, &(product){.mode = PRODUCT_CHAIN,
                                            .rows = 1,
                                            .k = keys,
                                            .a = w->ones,
                                            .type = DTYPE_BF16,
                                            .panel = w->by_query,
                                            .c = sums,
                                            .next = w->by_query});
        for (int32_t i = 0; i < n; i++)
            sum[i * v->stride] = sums[i];
    }
}

static void add_page(const view *v, int32_t page, float *state)
{
    const uint16_t *keys = keys_of(v->args, v->tile, page), *values = keys + head_keys_size(v->dim);
    const uint16_t *next_keys = keys_of(v->args, v->tile, MIN(page + 1, v->tile->end_page - 1));
    int32_t start = page * PAGE_TOKENS, n = v->tile->n_queries;
    int32_t written = MIN(v->w->last_key[n - 1] + 1 - start, PAGE_TOKENS);

    product p = {.mode = PRODUCT_SET,
                 .rows = n,
                 .k = v->dim,
                 .a = v->queries,
                 .a_stride = v->stride,
                 .type = v->rules->cache_type,
                 .c_stride = PAGE_TOKENS};
    for (int32_t j = 0; j < written; j += PANEL) {
        p.panel = keys + j * v->dim;
        p.next = values + j * v->dim;
        p.c = v->w->weights[0] + j;
        p.unwanted = MAX(j + PANEL - written, 0);
        panel_product(v->rules, &p);
    }
    if (v->rules->block)
        softmax_page(true, PAGE_TOKENS, *v, start, state);
    else if (written > PAGE_TOKENS / 2)
        softmax_page(false, PAGE_TOKENS, *v, start, state);
    else if (written > PAGE_TOKENS / 4)
        softmax_page(false, PAGE_TOKENS / 2, *v, start, state);
    else
        softmax_page(false, PAGE_TOKENS / 4, *v, start, state);

    p.unwanted = 0;
    p.mode = PRODUCT_CHAIN;
    p.k = written;
    p.a = v->w->weights[0];
    p.a_stride = PAGE_TOKENS;
    p.c_stride = v->stride;
    for (int32_t d = 0; d < v->dim; d += PANEL) {
        p.panel = values + d * PAGE_TOKENS;
        p.next = next_keys + d * PAGE_TOKENS;
        p.c = state + d;
        panel_product(v->rules, &p);
    }
    if (v->rules->block)
        sum_weights(v, written, state);
}

static void run_segment(const view *v, int32_t segment, float *state)
{
    clear_state(v, state);
    int32_t end = MIN((segment + 1) * SEGMENT_PAGES, v->tile->end_page);
    for (int32_t page = MAX(segment * SEGMENT_PAGES, v->tile->begin_page); page < end; page++)
        add_page(v, page, state);
}

static void fold_segment(const view *v, const float *state)
{
    size_t peak = peak_at(v->dim);
    for (int32_t i = 0; i < v->tile->n_queries; i++) {
        float *total = v->total + i * v->stride;
        const float *part = state + i * v->stride;
        vf both = vsplat(part[peak]);
        both[0] = total[peak];
        total[peak] = MAX(total[peak], part[peak]);
        vf factors = weigh(v->rules->block, both, total[peak], v->scale);
        for (size_t d = 0; d <= sum_at(v->dim); d += LANES)
            vstore(total + d,
                   vfma(vload(part + d), vsplat(factors[1]), vload(total + d) * factors[0]));
    }
}

static void write_output(const view *v)
{
    for (int32_t i = 0; i < v->tile->n_queries; i++) {
        query_place to = place_of(v->args, v->tile, i);
        float *total = v->total + i * v->stride, sum = total[sum_at(v->dim)];
        if (v->args->sinks)
            sum = sum_with_sink(sum, total[peak_at(v->dim)],
                                attention_scale(0, v->dim, v->args->scale), sink_of(v->args, to));
        vf inverse = vsplat(1.0f / sum);
        for (int32_t d = 0; d < v->dim; d += LANES)
            vstore(total + d, vfma(vload(total + d), inverse, vsplat(0.0f)));
        store_output(v->args, to, total);
    }
}

static float *partial_of(const tile *t, int32_t segment, size_t stride)
{
    return t->partials + (size_t)(segment - t->queries.begin_page / SEGMENT_PAGES) *
                             (size_t)t->queries.n_queries * stride;
}

static void split_task(void *context, size_t index, int thread)
{
    const call *c = context;
    const split *s = &((const task_lists *)c->table->attention_lists)->splits[index];
    view v = view_of(c, s->tile, thread);
    gather_queries(&v);
    run_segment(&v, s->segment, partial_of(s->tile, s->segment, v.stride));
}

/* Folds a tile's segments in rising order, computing them unless split_task has. */
static void tile_task(void *context, size_t index, int thread)
{
    const call *c = context;
    const tile *t = &((const task_lists *)c->table->attention_lists)->tiles[index];
    view v = view_of(c, t, thread);
    if (!t->partials)
        gather_queries(&v);
    /* Folding a segment into an empty total would change only the signs of zeros. */
    int32_t s = t->queries.begin_page / SEGMENT_PAGES;
    if (t->partials)
        clear_state(&v, v.total);
    else
        run_segment(&v, s++, v.total);
    for (; s * SEGMENT_PAGES < t->queries.end_page; s++) {
        if (!t->partials)
            run_segment(&v, s, v.segment);
        fold_segment(&v, t->partials ? partial_of(t, s, v.stride) : v.segment);
    }
    write_output(&v);
}

/* Splits the tiles that have several segments, while there is room for their states. */
static size_t list_splits(int32_t head_dim, task_lists *p, size_t n_tiles)
{
    size_t n = 0, floats = 0;
    for (tile *t = p->tiles; t < p->tiles + n_tiles; t++) {
        int32_t first = t->queries.begin_page / SEGMENT_PAGES;
        int32_t last = (t->queries.end_page - 1) / SEGMENT_PAGES;
        size_t count = (size_t)(last - first) + 1;
        size_t size = count * (size_t)t->queries.n_queries * state_stride(head_dim);
        if (count == 1 || n + count > MAX_SPLITS || floats + size > SPLIT_FLOATS)
            continue;
        t->partials = p->partials + floats;
        floats += size;
        for (int32_t segment = first; segment <= last; segment++)
            p->splits[n++] = (split){t, segment};
    }
    return n;
}

void cpu_attention(kernel_table *t, const attention_args *a)
{
    task_lists *p = ((cpu_table *)t)->attention_lists;
    size_t n_tiles = 0;
    for (query_tile queries = {.span = a->rows.spans}; next_tile(a, &queries);)
        p->tiles[n_tiles++] = (tile){.queries = queries};
    size_t threads = (size_t)pool_threads(t->device->threads);
    if (threads > 1 && n_tiles < TILES_PER_THREAD * threads)
        run_tasks(t, list_splits(a->shape.head_dim, p, n_tiles), split_task, a);
    run_tasks(t, n_tiles, tile_task, a);
}
