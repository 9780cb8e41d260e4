#include "engine/schedule/cells.h"

#include "engine/schedule/page_pool.h"

/* It is known by its tokens and not by a page, since several pages may hold the same. */
typedef struct {
    int32_t position; /* 0 if the cell is no snapshot */
    cache_scope scope;
    uint64_t history;            /* of the full pages before `position` */
    int32_t tokens[PAGE_TOKENS]; /* after those */
} snapshot;

struct cell_pool {
    forward *forward;
    const prefix_cache *prefixes;
    page_pool *numbers;
    snapshot *snapshots; /* for each cell */
    int32_t n_cells, most_snapshots;
    bool poison;
};

cell_pool *cell_pool_new(forward *f, const prefix_cache *prefixes, int32_t n_cells,
                         int32_t most_snapshots, bool poison)
{
    cell_pool *p = mem_new(1, sizeof *p);
    *p = (cell_pool){f,
                     prefixes,
                     page_pool_new(n_cells, most_snapshots),
                     mem_new((size_t)n_cells, sizeof *p->snapshots),
                     n_cells,
                     most_snapshots,
                     poison};
    return p;
}

void cell_pool_free(cell_pool *p)
{
    if (!p)
        return;
    page_pool_free(p->numbers);
    free(p->snapshots);
    free(p);
}

int32_t cell_pool_snapshots(const cell_pool *p)
{
    return page_pool_idle(p->numbers);
}

static uint64_t history_before(const cell_pool *p, cached_prefix of, int32_t position)
{
    int32_t full = position / PAGE_TOKENS;
    return prefix_cache_history(p->prefixes, full ? of.pages[full - 1] : -1);
}

static bool lies_within(const cell_pool *p, const snapshot *s, cached_prefix prefix)
{
    int32_t rest = s->position % PAGE_TOKENS;
    return s->position <= prefix.n && s->history == history_before(p, prefix, s->position) &&
           scopes_share(&s->scope, prefix.scope, s->position) &&
           memcmp(s->tokens, prefix.tokens + s->position - rest, rest * sizeof *s->tokens) == 0;
}

/* The deepest snapshot within the prefix, which now counts as just used. Returns its position. */
static int32_t find(cell_pool *p, cached_prefix prefix, int32_t *cell)
{
    int32_t deepest = 0;
    for (int32_t i = 0; i < p->n_cells; i++)
        if (p->snapshots[i].position > deepest && lies_within(p, &p->snapshots[i], prefix))
            deepest = p->snapshots[ *cell = i].position;
    if (deepest) {
        page_pool_hold(p->numbers, *cell);
        page_pool_release(p->numbers, *cell, true);
    }
    return deepest;
}

/* A copy of `source`, unless that is -1. */
static int32_t take(cell_pool *p, int32_t source)
{
    int32_t cell = page_pool_take(p->numbers);
    p->snapshots[cell].position = 0;
    if (source < 0 && p->poison)
        forward_poison_state(p->forward, STATE_CELL, cell);
    else if (source >= 0 && source != cell)
        forward_copy_state(p->forward, STATE_CELL, cell, source);
    return cell;
}

int32_t cell_deepest(cell_pool *p, cached_prefix matched)
{
    int32_t cell;
    return find(p, matched, &cell);
}

int32_t cell_take(cell_pool *p, cached_prefix start)
{
    int32_t source = -1;
    find(p, start, &source);
    return take(p, source);
}

static bool is_wanted(cell_pool *p, cached_prefix settled)
{
    return p->most_snapshots && settled.n && cell_deepest(p, settled) < settled.n;
}

static void keep(cell_pool *p, int32_t cell, cached_prefix settled)
{
    int32_t rest = settled.n % PAGE_TOKENS;
    snapshot *s = &p->snapshots[cell];
    *s = (snapshot){settled.n, *settled.scope, .history = history_before(p, settled, settled.n)};
    memcpy(s->tokens, settled.tokens + settled.n - rest, (size_t)rest * sizeof *s->tokens);
    page_pool_release(p->numbers, cell, true);
    int32_t oldest = page_pool_shed(p->numbers);
    if (oldest >= 0)
        p->snapshots[oldest].position = 0;
}

void cell_snapshot(cell_pool *p, int32_t cell, cached_prefix settled)
{
    if (is_wanted(p, settled) && page_pool_available(p->numbers))
        keep(p, take(p, cell), settled);
}

void cell_release(cell_pool *p, int32_t cell, cached_prefix settled)
{
    if (is_wanted(p, settled))
        keep(p, cell, settled);
    else
        page_pool_release(p->numbers, cell, false);
}
