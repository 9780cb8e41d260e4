/* How the memory that the weights leave is shared between pages and cells. */
#include "engine/schedule/scheduler.h"
#include "engine/schedule/sliding.h"

enum {
    DEFAULT_KV_TOKENS = 1 << 21,
    LEAST_IDLE_BYTES = 48 << 20,
    LEAST_SNAPSHOTS = 4,
    MOST_SNAPSHOTS = 4096,
};

/* What finished prompts may keep of a CPU's pages, and again of its cells, unless more is asked. */
static size_t idle_bytes(const scheduler *s)
{
    return MAX(forward_weight_bytes(s->forward) / 8, LEAST_IDLE_BYTES);
}

/* A full batch leaves these to snapshots, or no prompt would be found cached just when most come.
 * It takes two for the one in use to outlast the newest. */
static size_t spare_cells(size_t n_cells, size_t snapshots)
{
    return n_cells < 4 ? 0 : MIN(MAX(n_cells / 8, 2), snapshots);
}

/* Cells take at most half of *room. Each running sequence needs one, so they bound the batch. */
static status reserve_cells(scheduler *s, device *d, size_t *room, state_sizes *sizes, diag *err)
{
    engine_config *c = &s->config;
    size_t bytes = forward_state_bytes(s->forward, STATE_CELL), snapshots = MOST_SNAPSHOTS;
    if (!bytes)
        return OK;
    if (bytes > *room)
        return diag_set(err, ERR_UNAVAILABLE,
                        "the weights take %zu MiB, which leaves %s no memory for a sequence's "
                        "recurrent state, of %zu MiB",
                        forward_weight_bytes(s->forward) >> 20, d->name, CEIL_DIV(bytes, 1 << 20));
    if (c->snapshot_bytes)
        snapshots = MIN(c->snapshot_bytes / bytes, snapshots);
    else if (d->kind == DEVICE_CPU && !c->fill_cache)
        snapshots = MIN(MAX(idle_bytes(s) / bytes, LEAST_SNAPSHOTS), snapshots);
    size_t share = *room / 2;
    size_t pages = (size_t)CEIL_DIV(c->kv_tokens, PAGE_TOKENS) *
                   (forward_state_bytes(s->forward, STATE_PAGE) +
                    forward_state_bytes(s->forward, STATE_SLIDING_PAGE));
    if (d->kind == DEVICE_CUDA)
        share = MIN(share, *room - MIN(pages, *room));
    size_t n_cells = MIN(MAX(share / bytes, 1), (size_t)c->max_batch + snapshots);
    *room -= n_cells * bytes;
    sizes->n_cells = (int32_t)n_cells;
    sizes->most_snapshots = (int32_t)MIN(snapshots, n_cells);
    c->max_batch = MIN(c->max_batch, (int32_t)(n_cells - spare_cells(n_cells, snapshots)));
    c->snapshot_bytes = (size_t)sizes->most_snapshots * bytes;
    s->stats.cells = n_cells;
    s->stats.cell_bytes = bytes;
    return forward_reserve_state(s->forward, STATE_CELL, n_cells, err);
}

/* Whole prompts need pages only during their step, and two steps may be under way. Each prompt may
 * leave most of its last page empty, and admission keeps a few spare. */
static size_t default_pages(const scheduler *s)
{
    if (!s->whole_prompts)
        return DEFAULT_KV_TOKENS / PAGE_TOKENS;
    size_t rows = (size_t)s->config.prefill_chunk + (size_t)s->config.max_context;
    return DEVICE_MARKS * CEIL_DIV(rows, PAGE_TOKENS) + (size_t)s->config.max_batch * 9 / 8;
}

typedef struct {
    size_t ordinary, sliding;
} page_pair;

/* Sliding pages are for a full batch's windows, as many kept ones, and the rows under way; or,
 * since a cached prompt is of no use without its window, an eighth of the room if that is more.
 * Short sequences need one for each ordinary page, and long ones few. So the ordinary keep a
 * quarter of the room, and up to half of it for one whole context. */
static page_pair count_pages(const scheduler *s, page_pair bytes, size_t room)
{
    size_t asked = (size_t)CEIL_DIV(s->config.kv_tokens, PAGE_TOKENS);
    size_t even = asked ? asked : MIN(room / (bytes.ordinary + bytes.sliding), default_pages(s));
    if (!bytes.sliding)
        return (page_pair){even, 0};
    size_t each = (size_t)sliding_span(forward_window(s->forward));
    size_t least = each + (size_t)CEIL_DIV(s->limits.rows, PAGE_TOKENS);
    if (even <= least)
        return (page_pair){even, even};
    size_t most = 2 * (size_t)s->config.max_batch * each + DEVICE_MARKS * least;
    most = asked ? most : MAX(most, room / 8 / bytes.sliding);
    size_t context = (size_t)CEIL_DIV(s->config.max_context, PAGE_TOKENS) * bytes.ordinary;
    size_t kept = asked ? MIN(asked * bytes.ordinary, room)
                        : MAX(MIN(context, room / 2), bytes.ordinary ? room / 4 : 0);
    size_t sliding = MAX(MIN(MIN(most, even), (room - kept) / bytes.sliding), least);
    if (asked)
        return (page_pair){asked, sliding};
    size_t fitting = (room - sliding * bytes.sliding) / MAX(bytes.ordinary, 1);
    return (page_pair){bytes.ordinary ? MIN(fitting, default_pages(s)) : default_pages(s), sliding};
}

/* The two kinds have half each. A window that is not whole is of no use, so a few always stay. */
static page_pair count_idle_pages(const scheduler *s, page_pair bytes)
{
    if (!bytes.sliding)
        return (page_pair){idle_bytes(s) / bytes.ordinary, 0};
    size_t half = idle_bytes(s) / 2, each = (size_t)sliding_span(forward_window(s->forward));
    return (page_pair){half / MAX(bytes.ordinary, bytes.sliding / 8),
                       MAX(half / bytes.sliding, LEAST_SNAPSHOTS * each)};
}

static status reserve_pages(scheduler *s, device *d, size_t room, state_sizes *sizes, diag *err)
{
    engine_config *c = &s->config;
    page_pair bytes = {forward_state_bytes(s->forward, STATE_PAGE),
                       forward_state_bytes(s->forward, STATE_SLIDING_PAGE)};
    page_pair n = count_pages(s, bytes, room);
    if (!n.ordinary)
        return diag_set(err, ERR_UNAVAILABLE,
                        "the weights take %zu MiB, which leaves %s no memory for a KV cache",
                        forward_weight_bytes(s->forward) >> 20, d->name);
    bool fills = d->kind == DEVICE_CUDA || c->kv_tokens || c->fill_cache;
    page_pair idle = fills ? n : count_idle_pages(s, bytes);
    sizes->n_pages = (int32_t)n.ordinary;
    sizes->most_idle_pages = (int32_t)MIN(idle.ordinary, n.ordinary);
    sizes->n_sliding = (int32_t)n.sliding;
    sizes->most_idle_sliding = (int32_t)MIN(idle.sliding, n.sliding);
    c->kv_tokens = sizes->n_pages * PAGE_TOKENS;
    c->max_context = MIN(c->max_context, c->kv_tokens);
    s->stats.pages = n.ordinary;
    s->stats.page_bytes = bytes.ordinary;
    s->stats.sliding_pages = n.sliding;
    s->stats.sliding_page_bytes = bytes.sliding;
    TRY(forward_reserve_state(s->forward, STATE_SLIDING_PAGE, n.sliding, err));
    return forward_reserve_state(s->forward, STATE_PAGE, n.ordinary, err);
}

/* A GPU's cache takes most of what is left. A CPU's is reserved, and costs only what is used. */
status reserve_cache(scheduler *s, device *d, diag *err)
{
    size_t free_bytes = forward_free_bytes(s->forward);
    free_bytes -= MIN(s->config.others_bytes + s->config.spared_bytes, free_bytes);
    free_bytes -= (size_t)((double)free_bytes * s->config.others_share);
    size_t room = d->kind == DEVICE_CUDA ? free_bytes / 10 * 9 : free_bytes / 2;
    state_sizes sizes = {.lag = s->limits.lag, .poison = s->config.poison_pages};
    TRY(reserve_cells(s, d, &room, &sizes, err));
    TRY(reserve_pages(s, d, room, &sizes, err));
    s->states = state_cache_new(s->forward, &sizes);
    return OK;
}
