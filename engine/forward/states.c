#include "engine/forward/states.h"

#include "engine/blocks/weights.h"

/* A window that the context never leaves is none. */
static int32_t window_of(const block_spec *b, int32_t positions)
{
    int32_t window = b->type == BLOCK_ATTENTION ? b->attention.window : 0;
    return window < positions ? window : 0;
}

int32_t states_window(const arch *a, int32_t positions)
{
    int32_t window = 0;
    for (size_t i = 0; i < a->kinds.n; i++)
        window = MAX(window, window_of(&a->kinds.at[i], positions));
    return window;
}

static void add_state(state_store *store, size_t block, size_t bytes, bool overlaid)
{
    store->offsets[block] = overlaid ? 0 : store->unit_bytes;
    store->unit_bytes = MAX(store->unit_bytes, store->offsets[block] + bytes);
}

status states_lay_out(block_states *s, const step_form *f, model_share share, const kernel_table *t,
                      bool overlaid, diag *err)
{
    for (size_t i = 0; i < f->arch->blocks.n; i++) {
        const block_spec *b = arch_block(f->arch, i);
        state_size size = {0};
        if (!block_kind_of(b)->state)
            continue;
        TRY(block_kind_of(b)->state(b, share, t, &size, err));
        bool slides = f->window && window_of(b, f->limits.positions);
        s->page_units[i] = slides ? STATE_SLIDING_PAGE : STATE_PAGE;
        add_state(&s->of[s->page_units[i]], i, size.page, overlaid);
        add_state(&s->of[STATE_CELL], i, size.cell, overlaid);
        s->last_with_state = i;
    }
    return OK;
}

status states_reserve(block_states *s, device *d, state_unit unit, size_t count, diag *err)
{
    static const char *const uses[] = {
        [STATE_PAGE] = "the KV cache (lower --kv-tokens)",
        [STATE_SLIDING_PAGE] = "the KV cache (lower --kv-tokens or --max-batch)",
        [STATE_CELL] = "the recurrent state (lower --max-batch or --snapshot-memory)"};
    region *r = &s->of[unit].memory;
    d->ops->release(d, r->base, r->size);
    *r = (region){0};
    if (!count || !s->of[unit].unit_bytes)
        return OK;
    region_take(r, count, s->of[unit].unit_bytes);
    void **memory = region_seal(r);
    return d->ops->alloc(d, r->size, uses[unit], memory, err);
}

static char *state_at(const state_store *store, int32_t number)
{
    return store->memory.base + (size_t)number * store->unit_bytes;
}

void states_copy(const block_states *s, device *d, state_unit unit, int32_t to, int32_t from)
{
    const state_store *store = &s->of[unit];
    if (store->unit_bytes)
        d->ops->copy(d, state_at(store, to), state_at(store, from), store->unit_bytes);
}

void states_poison(const block_states *s, device *d, state_unit unit, int32_t number)
{
    size_t bytes = s->of[unit].unit_bytes;
    if (!bytes)
        return;
    void *nans = memset(mem_new(bytes, 1), 0xff, bytes);
    d->ops->upload(d, state_at(&s->of[unit], number), nans, bytes);
    free(nans);
}

void states_enter(const block_states *s, size_t block, const step *inputs, pass *p)
{
    state_unit unit = s->page_units[block];
    const state_store *pages = &s->of[unit], *cells = &s->of[STATE_CELL];
    p->rows.slots = unit == STATE_PAGE ? inputs->slots : inputs->sliding_slots;
    p->rows.pages = unit == STATE_PAGE ? inputs->pages : inputs->sliding_pages;
    if (pages->unit_bytes)
        p->pages = (kv_layer){pages->memory.base + pages->offsets[block], pages->unit_bytes};
    if (cells->unit_bytes)
        p->cells = (cell_layer){cells->memory.base + cells->offsets[block], cells->unit_bytes};
}
