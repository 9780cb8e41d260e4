/* Attention, split by load. A tile of queries walks all its keys with one running softmax, unless
 * it is so large a share of the step that threads would wait for it. Then its keys are cut into
 * equal pieces, and so where the cuts fall depends on what else is in the step.
 *
 * Weights are a cubic's approximation of 2^(score - level). A query's level follows its largest
 * score lazily, so most pages need no maximum across lanes and no rescaling. */
#include "kernels_fast/cpu/entries.h"

enum {
    LEAST_COST = 4,   /* of a page, in queries: for fewer, reading it takes the time */
    LEAST_PIECE = 16, /* in pages x queries; a smaller one is not worth its merge */
};

/* How far a score may pass its query's level, in powers of two. */
#define HEADROOM 8.0f

/* Some pages of keys, for a tile of queries. Query i of a span and KV head is row i / group, and
 * head i % group of the group. A tile's pieces are neighbours, and its first counts arrivals. */
typedef struct {
    const row_span *span;
    int32_t kv_head, first_query, n_queries;
    int32_t begin_page, end_page;
    int32_t way, ways;
    float *states; /* if there are several ways: [ways][n_queries][stride] */
    atomic_int arrived;
} piece;

/* A state has a row for each query: its output, in whole panels; its sum, still in lanes; and its
 * level. */
typedef struct {
    const fast_table *table;
    const attention_args *args;
    piece *pieces;
    int32_t dim, group;
    size_t sum_at, level_at, stride;
} work;

typedef struct {
    float scores[TILE_QUERIES][PAGE_TOKENS];
    int32_t positions[TILE_QUERIES];
    float rows[]; /* the queries, then a state */
} workspace;

static work work_for(int32_t head_dim)
{
    size_t out = (size_t)ROUND_UP(head_dim, PANEL);
    return (work){
        .dim = head_dim, .sum_at = out, .level_at = out + HALF_PANEL, .stride = out + PANEL};
}

/* A tile that is cut costs more than a share, so it has fewer than twice as many pieces as shares.
 */
static size_t most_cut_pieces(int threads)
{
    return 2 * PIECES_A_THREAD * (size_t)threads;
}

static size_t state_floats(const work *p)
{
    return TILE_QUERIES * p->stride;
}

/* The shared part is the cut pieces' states, then the list of all pieces. */
arena fast_attention_needs(const kernel_limits *limits, int threads)
{
    work p = work_for(limits->head_dim);
    size_t state_bytes = state_floats(&p) * sizeof(float), cut = most_cut_pieces(threads);
    return (arena){.shared_bytes =
                       cut * state_bytes + (most_query_tiles(limits) + cut) * sizeof(piece),
                   .thread_bytes = sizeof(workspace) + 2 * state_bytes};
}

/* ---- One piece ---- */

typedef struct {
    int32_t row, column; /* in q, and in the output */
} place;

static place place_of(const work *p, const piece *at, int32_t i)
{
    int32_t query = at->first_query + i;
    return (place){at->span->first_row + query / p->group,
                   (at->kv_head * p->group + query % p->group) * p->dim};
}

/* Scaling the queries once spares every score a multiplication. Even at the largest scale, scores
 * stay below 2^99, and so above EMPTY_PEAK. */
static void begin_piece(const work *p, const piece *at, workspace *w, float *state)
{
    const head_shape *shape = &p->args->shape;
    size_t width = (size_t)(shape->heads + 2 * shape->kv_heads) * (size_t)p->dim;
    float scale = attention_scale(1, p->dim, p->args->scale);
    memset(state, 0, (size_t)at->n_queries * p->stride * sizeof *state);
    for (int32_t i = 0; i < at->n_queries; i++) {
        place from = place_of(p, at, i);
        const float *q = p->args->qkv + (size_t)from.row * width + from.column;
        for (int32_t d = 0; d < p->dim; d += LANES)
            vstore(w->rows + i * p->stride + d, vload_some(q + d, p->dim - d, 0) * scale);
        w->positions[i] = at->span->first_position + from.row - at->span->first_row;
        state[i * p->stride + p->level_at] = EMPTY_PEAK;
    }
}

/* Moves one query's state up to a higher level. */
static void raise_level(const work *p, float *row, float level)
{
    vf factor = vexp2_cubic(vsplat(row[p->level_at] - level));
    for (size_t d = 0; d <= p->sum_at; d += LANES)
        vstore(row + d, vload(row + d) * factor);
    row[p->level_at] = level;
}

/* Hides all but `first` to `last` of one query's scores, since the others may be anything, and
 * brings its level near enough to the largest. `count` is a constant. */
INLINE void level_scores(int count, const work *p, int32_t first, int32_t last, float *scores,
                         float *row)
{
    bool partial = first > 0 || last < count - 1;
    vf top = vsplat(-INFINITY);
    UNROLL
    for (int j = 0; j < count; j += LANES) {
        vf score = vload(scores + j);
        if (partial) {
            vi key = vlanes() + j;
            score = vselect((key >= first) & (key <= last), score, vsplat(-INFINITY));
            vstore(scores + j, score);
        }
        top = vmax(top, score);
    }
    if (row[p->level_at] == EMPTY_PEAK) /* there is nothing to rescale yet */
        row[p->level_at] = MAX(vlargest(top), EMPTY_PEAK);
    else if (vany(top - row[p->level_at] > HEADROOM))
        raise_level(p, row, vlargest(top));
}

/* Turns a page's scores into weights, in two passes, so that no exp waits for a maximum. */
INLINE void weigh(int count, const work *p, int32_t n, int32_t start, workspace *w, float *state)
{
    for (int32_t i = 0; i < n; i++)
        level_scores(count, p, first_key(w->positions[i], p->args->window) - start,
                     w->positions[i] - start, w->scores[i], state + i * p->stride);
    for (int32_t i = 0; i < n; i++, state += p->stride) {
        vf level = vsplat(state[p->level_at]), sum = vsplat(0.0f);
        UNROLL
        for (int j = 0; j < count; j += LANES) {
            vf weight = vexp2_cubic(vload(w->scores[i] + j) - level);
            vstore(w->scores[i] + j, weight);
            sum += weight;
        }
        vstore(state + p->sum_at, vload(state + p->sum_at) + sum);
    }
}

static const uint16_t *keys_of(const work *p, const piece *at, int32_t page)
{
    return head_cache(p->args->cache, p->args->rows.pages[at->span->first_page + page], at->kv_head,
                      p->dim);
}

/* `then` is the page to prefetch. */
static void add_page(const work *p, const piece *at, int32_t page, const uint16_t *then,
                     workspace *w, float *state)
{
    const uint16_t *keys = keys_of(p, at, page), *values = keys + head_keys_size(p->dim);
    dtype type = p->table->table.base.profile->cache_type;
    int32_t n = at->n_queries, start = page * PAGE_TOKENS;
    int32_t written = MIN(w->positions[n - 1] + 1 - start, PAGE_TOKENS);
    for (int32_t j = 0; j < written; j += PANEL)
        split_product(&(product){PRODUCT_SET, n, p->dim, w->rows, p->stride, type,
                                 keys + j * p->dim, .c = w->scores[0] + j, PAGE_TOKENS,
                                 .next = values + j * p->dim});
    if (written > PANEL)
        weigh(PAGE_TOKENS, p, n, start, w, state);
    else
        weigh(PANEL, p, n, start, w, state);
    for (int32_t d = 0; d < p->dim; d += PANEL)
        split_product(&(product){PRODUCT_CHAIN, n, written, w->scores[0], PAGE_TOKENS, type,
                                 values + d * PAGE_TOKENS, .c = state + d, p->stride,
                                 .next = then + d * PAGE_TOKENS});
}

/* In order of keys, whichever thread does it. */
static void merge_pieces(const work *p, const piece *first)
{
    for (int32_t way = 1; way < first->ways; way++)
        for (int32_t i = 0; i < first->n_queries; i++) {
            float *total = first->states + i * p->stride;
            const float *part = total + (size_t)way * (size_t)first->n_queries * p->stride;
            if (part[p->level_at] > total[p->level_at])
                raise_level(p, total, part[p->level_at]);
            vf factor = vexp2_cubic(vsplat(part[p->level_at] - total[p->level_at]));
            for (size_t d = 0; d <= p->sum_at; d += LANES)
                vstore(total + d, vfma(vload(part + d), factor, vload(total + d)));
        }
}

static void store_outputs(const work *p, const piece *at, const float *state)
{
    for (int32_t i = 0; i < at->n_queries; i++, state += p->stride) {
        place to = place_of(p, at, i);
        float inverse = 1.0f / vtree(vload(state + p->sum_at));
        for (int32_t d = 0, n; d < p->dim; d += n) {
            int32_t column = to.column + d; /* a run ends with a chunk of the operand */
            float *out =
                (float *)p->args->out + operand_index(p->args->rows.n_rows, to.row, column);
            n = MIN(p->dim - d, PRODUCT_CHUNK - column % PRODUCT_CHUNK);
            for (int32_t j = 0; j < n; j += LANES)
                vstore_some(out + j, n - j, vload(state + d + j) * inverse);
        }
    }
}

static void piece_task(void *context, size_t index, int thread)
{
    const work *p = context;
    piece *at = &p->pieces[index], *first = at - at->way;
    workspace *w = own_part(&p->table->attention, thread);
    float *state = at->states ? at->states + (size_t)at->way * (size_t)at->n_queries * p->stride
                              : w->rows + state_floats(p);
    /* This thread is likely to take the next piece as well. */
    const piece *after = at[1].span ? at + 1 : at;
    begin_piece(p, at, w, state);
    for (int32_t page = at->begin_page; page < at->end_page; page++)
        add_page(p, at, page,
                 page + 1 < at->end_page ? keys_of(p, at, page + 1)
                                         : keys_of(p, after, after->begin_page),
                 w, state);
    if (at->states && !arrives_last(&first->arrived, at->ways))
        return;
    merge_pieces(p, first);
    store_outputs(p, at, at->states ? at->states : state);
}

/* ---- Cutting a step into pieces ---- */

static piece whole_tile(const work *p, const row_span *s, int32_t first_query)
{
    int32_t n = MIN(s->n_rows * p->group - first_query, TILE_QUERIES);
    int32_t low = s->first_position + first_query / p->group;
    int32_t high = s->first_position + (first_query + n - 1) / p->group;
    return (piece){.span = s,
                   .first_query = first_query,
                   .n_queries = n,
                   .begin_page = first_key(low, p->args->window) / PAGE_TOKENS,
                   .end_page = high / PAGE_TOKENS + 1};
}

static int64_t cost_of(const piece *tile)
{
    return (int64_t)(tile->end_page - tile->begin_page) * MAX(tile->n_queries, LEAST_COST);
}

/* The most that one piece should cost. */
static int64_t fair_share(const work *p, int32_t kv_heads, int threads)
{
    const step_rows *rows = &p->args->rows;
    int64_t total = 0;
    for (const row_span *s = rows->spans; s < rows->spans + rows->n_spans; s++)
        for (int32_t query = 0; query < s->n_rows * p->group; query += TILE_QUERIES) {
            piece tile = whole_tile(p, s, query);
            total += cost_of(&tile) * kv_heads;
        }
    return MAX(threads > 1 ? CEIL_DIV(total, PIECES_A_THREAD * threads) : total, LEAST_PIECE);
}

/* Appends a tile's pieces at `to`, and takes their states from `*spare`. */
static piece *cut_tile(const work *p, piece tile, int64_t share, float **spare, piece *to)
{
    int32_t first = tile.begin_page, pages = tile.end_page - first;
    tile.ways = (int32_t)MIN(CEIL_DIV(cost_of(&tile), share), pages);
    if (tile.ways > 1) {
        tile.states = *spare;
        *spare += (size_t)tile.ways * (size_t)tile.n_queries * p->stride;
    }
    for (tile.way = 0; tile.way < tile.ways; tile.way++) {
        tile.begin_page = first + tile.way * pages / tile.ways;
        tile.end_page = first + (tile.way + 1) * pages / tile.ways;
        *to++ = tile;
    }
    return to;
}

void fast_attention(kernel_table *table, const attention_args *a)
{
    pool *threads = table->device->threads;
    work p = work_for(a->shape.head_dim);
    p.group = a->shape.heads / a->shape.kv_heads;
    p.table = (const fast_table *)table;
    p.args = a;
    float *spare = (float *)p.table->attention.base;
    p.pieces = (piece *)(spare + most_cut_pieces(pool_threads(threads)) * state_floats(&p));

    int64_t share = fair_share(&p, a->shape.kv_heads, pool_threads(threads));
    piece *end = p.pieces;
    for (const row_span *s = a->rows.spans; s < a->rows.spans + a->rows.n_spans; s++)
        for (int32_t kv_head = 0; kv_head < a->shape.kv_heads; kv_head++)
            for (int32_t query = 0; query < s->n_rows * p.group; query += TILE_QUERIES) {
                piece tile = whole_tile(&p, s, query);
                tile.kv_head = kv_head;
                end = cut_tile(&p, tile, share, &spare, end);
            }
    end->span = NULL;
    pool_run(threads, (size_t)(end - p.pieces), piece_task, &p);
}
