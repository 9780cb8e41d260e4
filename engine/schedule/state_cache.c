#include "engine/schedule/state_cache.h"

#include <assert.h>

#include "engine/schedule/page_pool.h"
#include "engine/schedule/sliding.h"
#include "kernels_invariant/math/layer.h"

enum {
    BUCKETS_PER_PAGE = 16,
    MARK_EVERY = 4096,
    WORTH_A_SNAPSHOT = 16, /* the fewest rows that one must save, beside the one before it */
    TAIL_SLACK = 256, /* positions; prompts that differ only in so short an end share a window */
};

struct state_cache {
    forward *forward;
    state_sizes sizes;
    page_pool *pool;
    prefix_cache *prefixes;
    cell_pool *cells;      /* or NULL */
    sliding_pool *sliding; /* or NULL */
};

state_cache *state_cache_new(forward *f, const state_sizes *sizes)
{
    state_cache *cache = mem_new(1, sizeof *cache);
    *cache =
        (state_cache){f, *sizes, .pool = page_pool_new(sizes->n_pages, sizes->most_idle_pages)};
    cache->prefixes = prefix_cache_new(sizes->n_pages, (size_t)sizes->n_pages * BUCKETS_PER_PAGE);
    if (sizes->n_cells)
        cache->cells =
            cell_pool_new(f, cache->prefixes, sizes->n_cells, sizes->most_snapshots, sizes->poison);
    if (sizes->n_sliding)
        cache->sliding = sliding_pool_new(f, sizes->n_pages, sizes->n_sliding,
                                          sizes->most_idle_sliding, sizes->poison);
    return cache;
}

void state_cache_free(state_cache *cache)
{
    if (!cache)
        return;
    cell_pool_free(cache->cells);
    sliding_pool_free(cache->sliding);
    page_pool_free(cache->pool);
    prefix_cache_free(cache->prefixes);
    free(cache);
}

int32_t state_pages_available(const state_cache *cache)
{
    return page_pool_available(cache->pool);
}

int32_t state_snapshots(const state_cache *cache)
{
    return cache->cells ? cell_pool_snapshots(cache->cells) : 0;
}

sliding_usage state_sliding_usage(const state_cache *cache)
{
    if (!cache->sliding)
        return (sliding_usage){0};
    return (sliding_usage){cache->sizes.n_sliding - sliding_available(cache->sliding),
                           sliding_touched(cache->sliding)};
}

/* The first of a sequence's pages that the row at `position` sees in a sliding block. */
static int32_t first_seen(const state_cache *cache, int32_t position)
{
    return first_key(position, forward_window(cache->forward)) / PAGE_TOKENS;
}

static page_place place_after(const state_lease *lease, const cache_scope *scope, size_t n_pages)
{
    return (page_place){scope, n_pages ? lease->pages.at[n_pages - 1] : -1,
                        (int32_t)n_pages * PAGE_TOKENS};
}

/* Adds a page of the lease's own: a copy of `source`, unless that is -1. */
static void add_page(state_cache *cache, state_lease *lease, int32_t source)
{
    int32_t page = page_pool_take(cache->pool);
    prefix_cache_forget(cache->prefixes, page);
    if (cache->sliding)
        sliding_forget(cache->sliding, page);
    if (source < 0 && cache->sizes.poison)
        forward_poison_state(cache->forward, STATE_PAGE, page);
    else if (source >= 0 && source != page)
        forward_copy_state(cache->forward, STATE_PAGE, page, source);
    vec_push(&lease->pages, page);
}

static int32_t pages_short(const state_lease *lease, int32_t positions)
{
    return CEIL_DIV(positions, PAGE_TOKENS) - (int32_t)lease->pages.n;
}

static void add_pages(state_cache *cache, state_lease *lease, int32_t positions)
{
    while (pages_short(lease, positions) > 0)
        add_page(cache, lease, -1);
}

int32_t state_room_for(state_cache *cache, state_lease *lease, int32_t first, int32_t n)
{
    if (!cache->sliding)
        return n;
    while (lease->end_sliding * PAGE_TOKENS < first + n && sliding_available(cache->sliding))
        sliding_take(cache->sliding, lease->pages.at[lease->end_sliding++], -1);
    return MIN(n, lease->end_sliding * PAGE_TOKENS - first);
}

bool state_extend(state_cache *cache, state_lease *lease, int32_t positions)
{
    int32_t sliding_short = CEIL_DIV(positions, PAGE_TOKENS) - lease->end_sliding;
    if (pages_short(lease, positions) > state_pages_available(cache) ||
        (cache->sliding && sliding_short > sliding_available(cache->sliding)))
        return false;
    add_pages(cache, lease, positions);
    state_room_for(cache, lease, 0, positions);
    return true;
}

void state_place_rows(const state_cache *cache, const state_lease *lease, row_span rows, step *st)
{
    int32_t n = CEIL_DIV(rows.first_position + rows.n_rows, PAGE_TOKENS);
    int32_t *pages = st->pages + rows.first_page;
    memcpy(pages, lease->pages.at, (size_t)n * sizeof *pages);
    for (int32_t i = 0; cache->sliding && i < n; i++)
        st->sliding_pages[rows.first_page + i] =
            i < lease->first_sliding ? 0 : sliding_companion(cache->sliding, pages[i]);
    for (int32_t i = 0; i < rows.n_rows; i++) {
        int32_t position = rows.first_position + i, slot = position % PAGE_TOKENS;
        int32_t at = rows.first_page + position / PAGE_TOKENS;
        st->slots[rows.first_row + i] = st->pages[at] * PAGE_TOKENS + slot;
        if (cache->sliding)
            st->sliding_slots[rows.first_row + i] = st->sliding_pages[at] * PAGE_TOKENS + slot;
    }
    st->n_pages += n;
}

static bool precedes_mark(const state_cache *cache, const state_lease *lease, int32_t index)
{
    for (int i = 0; i < MARKS; i++) {
        int32_t mark = lease->marks[i], earliest = mark - (i == MARK_TAIL ? TAIL_SLACK : 0);
        if (index * PAGE_TOKENS < mark && index >= first_seen(cache, earliest))
            return true;
    }
    return lease->has_cell &&
           index >= first_seen(cache, ROUND_UP(index * PAGE_TOKENS + 1, MARK_EVERY));
}

/* Lets go of the companions before `end`. */
static void slide_to(state_cache *cache, state_lease *lease, int32_t end, bool keep_all)
{
    for (; lease->first_sliding < MIN(end, lease->end_sliding); lease->first_sliding++) {
        int32_t page = lease->pages.at[lease->first_sliding];
        sliding_release(cache->sliding, page,
                        prefix_cache_has(cache->prefixes, page) &&
                            (keep_all || precedes_mark(cache, lease, lease->first_sliding)));
    }
}

/* From the end, so that a page is evicted before the ones that lead to it. */
static void keep_pages(state_cache *cache, state_lease *lease, size_t n)
{
    while (lease->pages.n > n) {
        int32_t page = lease->pages.at[--lease->pages.n];
        page_pool_release(cache->pool, page, prefix_cache_has(cache->prefixes, page));
    }
}

/* Holds the full pages that start the tokens, and returns how many tokens are cached. If some of
 * them lie in one more page, that is *partial. */
static int32_t match_pages(state_cache *cache, state_lease *lease, const state_request *wanted,
                           int32_t *partial)
{
    for (int32_t start = 0;; start += PAGE_TOKENS) {
        int32_t found = prefix_cache_find(
            cache->prefixes, place_after(lease, wanted->scope, lease->pages.n),
            wanted->tokens + start, MIN(wanted->reusable - start, PAGE_TOKENS), partial);
        if (found < PAGE_TOKENS)
            return start + found;
        page_pool_hold(cache->pool, *partial);
        vec_push(&lease->pages, *partial);
    }
}

/* A prompt that leaves a cached one at `matched` shows where a third may leave both. */
static void set_marks(state_lease *lease, const state_request *wanted, int32_t matched)
{
    int32_t *marks = lease->marks, last = lease->settled;
    if (wanted->system_end - last >= WORTH_A_SNAPSHOT)
        marks[MARK_SYSTEM] = wanted->system_end;
    last = MAX(last, marks[MARK_SYSTEM] <= matched ? marks[MARK_SYSTEM] : 0);
    if (matched - last >= WORTH_A_SNAPSHOT && (!wanted->tail || matched < wanted->tail))
        marks[MARK_FORK] = matched;
    marks[MARK_TAIL] = wanted->tail;
}

/* The last position up to `n` whose window is all there. */
static int32_t deepest_window(const state_cache *cache, const state_lease *lease, int32_t partial,
                              int32_t n)
{
    for (int32_t i = CEIL_DIV(n, PAGE_TOKENS) - 1; cache->sliding && i >= first_seen(cache, n); i--)
        if (sliding_companion(cache->sliding,
                              (size_t)i < lease->pages.n ? lease->pages.at[i] : partial) < 0)
            n = i * PAGE_TOKENS;
    return n;
}

/* The last position up to `matched` from which every block can go on. */
static int32_t deepest_start(state_cache *cache, const state_lease *lease,
                             const state_request *wanted, int32_t partial, int32_t matched)
{
    for (int32_t start = matched;;) {
        int32_t seen = deepest_window(cache, lease, partial, start);
        if (!cache->cells)
            return seen;
        start = cell_deepest(cache->cells,
                             (cached_prefix){wanted->scope, wanted->tokens, lease->pages.at, seen});
        if (start == seen || !cache->sliding)
            return start;
    }
}

/* For a lease with so many pages `ahead` of its companions. As it moves on, it gets back only those
 * that it holds alone. */
static int32_t sliding_owed(const state_cache *cache, const state_lease *lease, int32_t ahead)
{
    if (!cache->sliding || !ahead)
        return 0;
    int32_t lacking = sliding_span(forward_window(cache->forward));
    for (int32_t i = lease->first_sliding; i < lease->end_sliding; i++)
        lacking -= sliding_holders(cache->sliding, lease->pages.at[i]) == 1;
    return MAX(MIN(ahead, lacking), 0);
}

int32_t state_sliding_owed(const state_cache *cache, const state_lease *lease)
{
    return sliding_owed(cache, lease, (int32_t)lease->pages.n - lease->end_sliding);
}

/* Holds the window before `start`. Returns whether the rest of one that slides would have room. */
static bool hold_window(state_cache *cache, state_lease *lease, const state_request *wanted,
                        int32_t start)
{
    if (!cache->sliding)
        return true;
    lease->first_sliding = lease->end_sliding = first_seen(cache, start);
    while ((size_t)lease->end_sliding < lease->pages.n)
        sliding_hold(cache->sliding, lease->pages.at[lease->end_sliding++]);
    int32_t more = sliding_owed(cache, lease, pages_short(lease, wanted->positions));
    return more + wanted->owed + wanted->spare <= sliding_available(cache->sliding);
}

int32_t state_acquire(state_cache *cache, state_lease *lease, const state_request *wanted)
{
    /* Full pages are shared. A last, partial one is copied, since its owner writes on. */
    int32_t partial = -1, matched = match_pages(cache, lease, wanted, &partial);
    int32_t start = deepest_start(cache, lease, wanted, partial, matched);
    size_t full = (size_t)start / PAGE_TOKENS;
    if (full < lease->pages.n)
        partial = lease->pages.at[full];
    keep_pages(cache, lease, full);
    if (!hold_window(cache, lease, wanted, start) ||
        pages_short(lease, wanted->positions) + wanted->spare > state_pages_available(cache)) {
        state_release(cache, lease, wanted->scope, wanted->tokens);
        return -1;
    }
    lease->shares = wanted->shares;
    lease->n_published = (int32_t)full * PAGE_TOKENS;
    if (cache->cells) {
        lease->has_cell = true;
        lease->cell = cell_take(
            cache->cells, (cached_prefix){wanted->scope, wanted->tokens, lease->pages.at, start});
        lease->settled = lease->last_snapshot = start;
    }
    set_marks(lease, wanted, matched);
    if (start % PAGE_TOKENS) {
        int32_t companion = cache->sliding ? sliding_companion(cache->sliding, partial) : -1;
        add_page(cache, lease, partial);
        if (cache->sliding)
            sliding_take(cache->sliding, lease->pages.at[lease->end_sliding++], companion);
    }
    add_pages(cache, lease, wanted->positions);
    return start;
}

int32_t state_next_mark(const state_cache *cache, const state_lease *lease)
{
    if (!lease->has_cell || !lease->shares || !cache->sizes.most_snapshots)
        return INT32_MAX;
    int32_t next = ROUND_UP(lease->settled + 1, MARK_EVERY);
    for (int i = 0; i < MARKS; i++)
        if (lease->marks[i] > lease->settled)
            next = MIN(next, lease->marks[i]);
    return next;
}

int32_t state_reach(const state_cache *cache, const state_lease *lease, int32_t certain)
{
    if (!lease->has_cell)
        return INT32_MAX;
    return MIN(certain, state_next_mark(cache, lease)) + cache->sizes.lag;
}

cell_run state_advance(const state_cache *cache, state_lease *lease, row_span rows, int32_t certain)
{
    int32_t end = rows.first_position + rows.n_rows, mark = state_next_mark(cache, lease);
    cell_run run = {rows.first_row, rows.n_rows,    rows.first_position,
                    lease->cell,    lease->settled, MIN(MIN(end, certain), mark)};
    assert(run.from <= run.first_position && run.from <= run.to);
    assert(end <= run.to + cache->sizes.lag);
    lease->settled = run.to;
    lease->at_mark = run.to == mark;
    return run;
}

/* Keys and values are kept for each position, and the next rows overwrite them. */
bool state_can_rewind(const state_lease *lease, int32_t position)
{
    assert(position >= lease->n_published);
    return position >= lease->settled;
}

void state_publish(state_cache *cache, state_lease *lease, const cache_scope *scope,
                   const int32_t *tokens, int32_t n)
{
    while (lease->shares && lease->n_published < n) {
        int32_t index = lease->n_published / PAGE_TOKENS, start = index * PAGE_TOKENS;
        lease->n_published = MIN(n, start + PAGE_TOKENS);
        prefix_cache_record(cache->prefixes, lease->pages.at[index],
                            place_after(lease, scope, (size_t)index), tokens + start,
                            lease->n_published - start);
    }
    slide_to(cache, lease, first_seen(cache, n), false);
    if (lease->at_mark && lease->settled <= n) {
        cell_snapshot(cache->cells, lease->cell,
                      (cached_prefix){scope, tokens, lease->pages.at, lease->settled});
        lease->last_snapshot = lease->settled;
        lease->at_mark = false;
    }
}

double state_weight(const state_cache *cache, const state_lease *lease)
{
    double pages = 0;
    for (size_t i = 0; i < lease->pages.n; i++)
        pages += 1.0 / page_pool_holders(cache->pool, lease->pages.at[i]);
    if (!cache->sliding)
        return pages;
    double sliding = state_sliding_owed(cache, lease);
    for (int32_t i = lease->first_sliding; i < lease->end_sliding; i++)
        sliding += 1.0 / sliding_holders(cache->sliding, lease->pages.at[i]);
    return MAX(pages, sliding * cache->sizes.n_pages / cache->sizes.n_sliding);
}

int32_t state_weight_for(const state_cache *cache, int32_t positions)
{
    int32_t pages = CEIL_DIV(positions, PAGE_TOKENS);
    if (!cache->sliding)
        return pages;
    int64_t sliding = MIN(pages, sliding_span(forward_window(cache->forward)));
    return MAX(pages, (int32_t)CEIL_DIV(sliding * cache->sizes.n_pages, cache->sizes.n_sliding));
}

void state_release(state_cache *cache, state_lease *lease, const cache_scope *scope,
                   const int32_t *tokens)
{
    bool is_kept = lease->settled <= lease->n_published &&
                   lease->settled - lease->last_snapshot >= WORTH_A_SNAPSHOT;
    if (lease->has_cell)
        cell_release(cache->cells, lease->cell,
                     (cached_prefix){scope, tokens, lease->pages.at, is_kept ? lease->settled : 0});
    slide_to(cache, lease, INT32_MAX, true);
    keep_pages(cache, lease, 0);
    vec_free(&lease->pages);
    *lease = (state_lease){0};
}
