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

/* Some of a tile's pages. A tile's pieces are neighbours, and its first counts arrivals. */
typedef struct {
    query_tile tile;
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
    int32_t dim;
    size_t sum_at, level_at, stride;
} work;

typedef struct {
    float scores[TILE_QUERIES][PAGE_TOKENS];
    int32_t last_keys[TILE_QUERIES];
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

/* Scaling the queries once spares every score a multiplication. Even at the largest scale, scores
 * stay within 2^100, and so above EMPTY_PEAK. */
static void begin_piece(const work *p, const query_tile *at, workspace *w, float *state)
{
    float scale = attention_scale(1, p->dim, p->args->scale);
    memset(state, 0, (size_t)at->n_queries * p->stride * sizeof *state);
    for (int32_t i = 0; i < at->n_queries; i++) {
        query_place from = place_of(p->args, at, i);
        const float *q = query_at(p->args, from);
        for (int32_t d = 0; d < p->dim; d += LANES)
            vstore(w->rows + i * p->stride + d, vload_some(q + d, p->dim - d, 0) * scale);
        w->last_keys[i] = from.last_key;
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
        level_scores(count, p, first_key(w->last_keys[i], p->args->window) - start,
                     w->last_keys[i] - start, w->scores[i], state + i * p->stride);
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

/* `then` is the page to prefetch. */
static void add_page(const work *p, const query_tile *at, int32_t page, const uint16_t *then,
                     workspace *w, float *state)
{
    const uint16_t *keys = keys_of(p->args, at, page), *values = keys + head_keys_size(p->dim);
    dtype type = p->table->table.base.profile->cache_type;
    int32_t n = at->n_queries, start = page * PAGE_TOKENS;
    int32_t written = MIN(w->last_keys[n - 1] + 1 - start, PAGE_TOKENS);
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
        for (int32_t i = 0; i < first->tile.n_queries; i++) {
            float *total = first->states + i * p->stride;
            const float *part = total + (size_t)way * (size_t)first->tile.n_queries * p->stride;
            if (part[p->level_at] > total[p->level_at])
                raise_level(p, total, part[p->level_at]);
            vf factor = vexp2_cubic(vsplat(part[p->level_at] - total[p->level_at]));
            for (size_t d = 0; d <= p->sum_at; d += LANES)
                vstore(total + d, vfma(vload(part + d), factor, vload(total + d)));
        }
}

static void store_outputs(const work *p, const query_tile *at, float *state)
{
    for (int32_t i = 0; i < at->n_queries; i++, state += p->stride) {
        query_place to = place_of(p->args, at, i);
        float sum = vtree(vload(state + p->sum_at));
        if (p->args->sinks)
            sum = sum_with_sink(sum, state[p->level_at], EXP_LN2_HIGH, sink_of(p->args, to));
        float inverse = 1.0f / sum;
        for (int32_t d = 0; d < p->dim; d += LANES)
            vstore(state + d, vload(state + d) * inverse);
        store_output(p->args, to, state);
    }
}

static void piece_task(void *context, size_t index, int thread)
{
    const work *p = context;
    piece *at = &p->pieces[index], *first = at - at->way;
    const query_tile *tile = &at->tile;
    workspace *w = own_part(&p->table->attention, thread);
    float *state = at->states ? at->states + (size_t)at->way * (size_t)tile->n_queries * p->stride
                              : w->rows + state_floats(p);
    /* This thread is likely to take the next piece as well. */
    const query_tile *after = at[1].tile.span ? &at[1].tile : tile;
    begin_piece(p, tile, w, state);
    for (int32_t page = tile->begin_page; page < tile->end_page; page++)
        add_page(p, tile, page,
                 page + 1 < tile->end_page ? keys_of(p->args, tile, page + 1)
                                           : keys_of(p->args, after, after->begin_page),
                 w, state);
    if (at->states && !arrives_last(&first->arrived, at->ways))
        return;
    merge_pieces(p, first);
    store_outputs(p, tile, at->states ? at->states : state);
}

/* ---- Cutting a step into pieces ---- */

static int64_t cost_of(const query_tile *tile)
{
    return (int64_t)(tile->end_page - tile->begin_page) * MAX(tile->n_queries, LEAST_COST);
}

/* The most that one piece should cost. */
static int64_t fair_share(const attention_args *a, int threads)
{
    int64_t total = 0;
    for (query_tile tile = {.span = a->rows.spans}; next_tile(a, &tile);)
        total += cost_of(&tile);
    return MAX(threads > 1 ? CEIL_DIV(total, PIECES_A_THREAD * threads) : total, LEAST_PIECE);
}

/* Appends a tile's pieces at `to`, and takes their states from `*spare`. */
static piece *cut_tile(const work *p, const query_tile *tile, int64_t share, float **spare,
                       piece *to)
{
    int32_t first = tile->begin_page, pages = tile->end_page - first;
    piece part = {*tile, .ways = (int32_t)MIN(CEIL_DIV(cost_of(tile), share), pages)};
    if (part.ways > 1) {
        part.states = *spare;
        *spare += (size_t)part.ways * (size_t)tile->n_queries * p->stride;
    }
    for (; part.way < part.ways; part.way++) {
        part.tile.begin_page = first + part.way * pages / part.ways;
        part.tile.end_page = first + (part.way + 1) * pages / part.ways;
        *to++ = part;
    }
    return to;
}

void fast_attention(kernel_table *table, const attention_args *a)
{
    pool *threads = table->device->threads;
    work p = work_for(a->shape.head_dim);
    p.table = (const fast_table *)table;
    p.args = a;
    float *spare = (float *)p.table->attention.base;
    p.pieces = (piece *)(spare + most_cut_pieces(pool_threads(threads)) * state_floats(&p));

    int64_t share = fair_share(a, pool_threads(threads));
    piece *end = p.pieces;
    for (query_tile tile = {.span = a->rows.spans}; next_tile(a, &tile);)
        end = cut_tile(&p, &tile, share, &spare, end);
    end->tile.span = NULL;
    pool_run(threads, (size_t)(end - p.pieces), piece_task, &p);
}
