#include "engine/forward/forward.h"

#include "engine/blocks/adapter_set.h"

/* The pages, or the cells. */
typedef struct {
    region memory; /* [unit][block] */
    size_t unit_bytes, offsets[ARCH_MAX_BLOCKS];
} state_store;

struct forward {
    arch arch;
    step_limits limits;
    device *device;
    kernel_table *table;
    model_weights *weights;
    adapter_set *adapters;
    weight_part all;   /* of those, if they are loaded whole */
    float *final_rows; /* or else, what the head draws from */

    region working;                /* on the device: what follows, down to the states */
    step inputs;                   /* only its arrays */
    pass pass;                     /* likewise */
    void *scratch[ARCH_MAX_KINDS]; /* each kind's own struct */
    float *logits;                 /* [logit_rows][vocab] */
    pooled_rows pooled;            /* or else, only its arrays */

    state_store states[STATE_UNITS];
    size_t last_with_state; /* of the blocks */
    int32_t window;         /* as forward_window gives it */

    region staging;
    step steps[DEVICE_MARKS];
    size_t n_started;
};

static size_t mask_words(const forward *f)
{
    return (size_t)CEIL_DIV(f->arch.vocab, 32);
}

static size_t value_bytes(const forward *f)
{
    return (f->arch.head.type == HEAD_VECTOR ? (size_t)f->arch.hidden : 1) * sizeof(float);
}

static void lay_out_step(const forward *f, region *b, step *s)
{
    size_t rows = (size_t)f->limits.rows, spans = (size_t)f->limits.spans;
    size_t pages = (size_t)f->limits.sequences * CEIL_DIV(f->limits.positions, PAGE_TOKENS);
    s->tokens = region_take(b, rows, sizeof *s->tokens);
    s->positions = region_take(b, rows, sizeof *s->positions);
    s->slots = region_take(b, rows, sizeof *s->slots);
    s->adapters = region_take(b, rows, sizeof *s->adapters);
    s->faults = region_take(b, rows, sizeof *s->faults);
    s->spans = region_take(b, spans, sizeof *s->spans);
    s->runs = region_take(b, spans, sizeof *s->runs);
    s->picks = region_take(b, rows, sizeof *s->picks);
    s->pages = region_take(b, pages, sizeof *s->pages);
    s->sliding_slots = region_take(b, f->window ? rows : 0, sizeof *s->sliding_slots);
    s->sliding_pages = region_take(b, f->window ? pages : 0, sizeof *s->sliding_pages);
    if (arch_pools(&f->arch)) {
        s->parts = region_take(b, rows, sizeof *s->parts);
        s->places = region_take(b, rows, sizeof *s->places);
        s->pooled = region_take(b, (size_t)f->limits.sequences, sizeof *s->pooled);
        s->pooled_adapters = region_take(b, (size_t)f->limits.sequences, sizeof(int32_t));
        s->values = region_take(b, (size_t)f->limits.sequences, value_bytes(f));
        return;
    }
    s->draws = region_take(b, rows, sizeof *s->draws);
    s->results = region_take(b, rows, sizeof *s->results);
    s->masks = region_take(b, (size_t)f->limits.masks * mask_words(f), sizeof *s->masks);
    s->adjustments = region_take(b, (size_t)f->limits.adjustments, sizeof *s->adjustments);
}

/* Once the step's arrays are. */
static void lay_out_pooling(forward *f, region *b)
{
    const head_spec *h = &f->arch.head;
    size_t row_bytes = (size_t)f->arch.hidden * sizeof(float);
    f->pooled = (pooled_rows){
        .picks = f->inputs.picks, .ranges = f->inputs.pooled, .vectors = f->inputs.values};
    int32_t picks = h->pooling == POOL_MEAN ? f->limits.rows : f->limits.sequences;
    f->pooled.picked = region_take(b, (size_t)picks, row_bytes);
    if (h->type == HEAD_SCORE) {
        f->pooled.vectors = region_take(b, (size_t)f->limits.sequences, row_bytes);
        f->pooled.scores = f->inputs.values;
    }
}

static void lay_out(forward *f)
{
    const arch *a = &f->arch;
    const kernel_table *t = f->table;
    size_t stream_values = (size_t)f->limits.rows * (size_t)a->hidden;
    region *b = &f->working;
    bool has_update = false;
    f->pass.x = region_take(b, stream_values, sizeof(float));
    f->pass.normed = region_take(b, t->operand_bytes(f->limits.rows, a->hidden), 1);
    for (size_t i = 0; i < a->kinds.n; i++) {
        block_kind_of(&a->kinds.at[i])->lay_out(&a->kinds.at[i], a->hidden, t, f->scratch[i], b);
        has_update |= block_needs_update(&a->kinds.at[i]);
    }
    f->pass.update = region_take(b, has_update ? stream_values : 0, sizeof(float));
    adapter_set_lay_out(f->adapters, t, &f->pass.adapters, b);
    lay_out_step(f, b, &f->inputs);
    if (arch_pools(a))
        lay_out_pooling(f, b);
    else
        f->logits = region_take(b, (size_t)t->logit_rows * a->vocab, sizeof(float));
    for (int i = 0; i < DEVICE_MARKS; i++)
        lay_out_step(f, &f->staging, &f->steps[i]);
}

static void take_limits(forward *f, const step_limits *limits)
{
    f->limits = *limits;
    f->limits.rows += arch_takes_whole_prompts(&f->arch) ? limits->positions : 0;
}

static size_t measure(forward *f)
{
    f->table->limits.max_rows = f->limits.rows;
    f->table->limits.max_spans = f->limits.spans;
    f->table->limits.max_positions = f->limits.positions;
    f->working = f->staging = (region){0};
    lay_out(f);
    return f->working.used + f->staging.used;
}

size_t forward_limit(forward *f, const step_limits *limits)
{
    take_limits(f, limits);
    return measure(f);
}

static status reserve_working_memory(forward *f, diag *err)
{
    device *d = f->device;
    measure(f);
    void **working = region_seal(&f->working), **staging = region_seal(&f->staging);
    TRY(d->ops->alloc(d, f->working.size, "a step's activations (lower --prefill-chunk)", working,
                      err));
    TRY(d->ops->alloc_staging(d, f->staging.size, staging, err));
    lay_out(f);
    return OK;
}

static void add_state(state_store *store, size_t block, size_t bytes, bool overlaid)
{
    store->offsets[block] = overlaid ? 0 : store->unit_bytes;
    store->unit_bytes = MAX(store->unit_bytes, store->offsets[block] + bytes);
}

/* A window that the context never leaves is none. */
static int32_t window_of(const forward *f, const block_spec *b)
{
    int32_t window = b->type == BLOCK_ATTENTION ? b->attention.window : 0;
    return window < f->limits.positions ? window : 0;
}

static state_unit page_unit_of(const forward *f, const block_spec *b)
{
    return f->window && window_of(f, b) ? STATE_SLIDING_PAGE : STATE_PAGE;
}

static status lay_out_states(forward *f, bool overlaid, diag *err)
{
    for (size_t i = 0; !overlaid && i < f->arch.kinds.n; i++)
        f->window = MAX(f->window, window_of(f, &f->arch.kinds.at[i]));
    for (size_t i = 0; i < f->arch.blocks.n; i++) {
        const block_spec *b = arch_block(&f->arch, i);
        state_size size = {0};
        if (!block_kind_of(b)->state)
            continue;
        TRY(block_kind_of(b)->state(b, f->table, &size, err));
        add_state(&f->states[page_unit_of(f, b)], i, size.page, overlaid);
        add_state(&f->states[STATE_CELL], i, size.cell, overlaid);
        f->last_with_state = i;
    }
    return OK;
}

static kernel_limits kernel_limits_for(const arch *a, const step_limits *limits)
{
    kernel_limits most = {limits->rows, limits->spans, limits->positions, .vocab = a->vocab,
                          .lag = limits->lag};
    for (const block_spec *b = a->kinds.at; b < a->kinds.at + a->kinds.n; b++) {
        if (b->type != BLOCK_ATTENTION)
            continue;
        most.heads = MAX(most.heads, b->attention.heads);
        most.kv_heads = MAX(most.kv_heads, b->attention.kv_heads);
        most.head_dim = MAX(most.head_dim, b->attention.head_dim);
    }
    return most;
}

status forward_open(const arch *a, const backend *b, const weight_source *weights,
                    adapter_list adapters, const step_limits *limits, forward **out, diag *err)
{
    forward *f = *out = mem_new(1, sizeof *f);
    f->arch = *a;
    take_limits(f, limits);
    f->device = b->device;
    f->weights = weights_declare(a);
    for (size_t i = 0; i < a->kinds.n; i++)
        f->scratch[i] = mem_new(1, block_kind_of(&a->kinds.at[i])->scratch_size);
    kernel_limits sizes = kernel_limits_for(a, &f->limits);
    TRY(adapter_set_new(adapters, f->weights, &f->adapters, err));
    TRY(weights_describe(f->weights, weights, b->profile, err));
    format_survey has = formats_survey(&f->weights->list);
    sizes.coded_weights = has.coded_weights;
    vec_free(&has.codes);
    TRY(backend_open_table(b, &sizes, &f->table, err));
    f->all = part_of_all(f->weights);
    return OK;
}

status forward_load(forward *f, const weight_source *weights, diag *err)
{
    /* No later step needs a whole prompt's keys, so each block may overwrite the last one's. */
    TRY(lay_out_states(f, arch_takes_whole_prompts(&f->arch), err));
    TRY(part_reserve(f->weights, f->table, &f->all, err));
    TRY(part_fill(f->weights, f->table, weights, &f->all, err));
    TRY(forward_load_adapters(f, err));
    return reserve_working_memory(f, err);
}

void forward_close(forward *f)
{
    if (!f)
        return;
    device *d = f->device;
    for (const state_store *store = f->states; store < f->states + STATE_UNITS; store++)
        d->ops->release(d, store->memory.base, store->memory.size);
    d->ops->release(d, f->working.base, f->working.size);
    d->ops->release_staging(d, f->staging.base, f->staging.size);
    part_release(d, &f->all);
    adapter_set_free(f->adapters);
    weights_free(f->weights);
    if (f->table)
        f->table->close(f->table);
    for (size_t i = 0; i < f->arch.kinds.n; i++)
        free(f->scratch[i]);
    free(f);
}

int32_t forward_adapter(const forward *f, digest wanted)
{
    return adapter_set_find(f->adapters, wanted);
}

int32_t forward_short_span(const forward *f)
{
    return f->table->short_span;
}

size_t forward_weight_bytes(const forward *f)
{
    return part_bytes(f->weights, f->table, &f->all) + forward_adapter_bytes(f);
}

int32_t forward_window(const forward *f)
{
    return f->window;
}

size_t forward_state_bytes(const forward *f, state_unit unit)
{
    return f->states[unit].unit_bytes;
}

status forward_reserve_state(forward *f, state_unit unit, size_t count, diag *err)
{
    static const char *const uses[] = {
        [STATE_PAGE] = "the KV cache (lower --kv-tokens)",
        [STATE_SLIDING_PAGE] = "the KV cache (lower --kv-tokens or --max-batch)",
        [STATE_CELL] = "the recurrent state (lower --max-batch or --snapshot-memory)"};
    region *r = &f->states[unit].memory;
    f->device->ops->release(f->device, r->base, r->size);
    *r = (region){0};
    if (!count || !forward_state_bytes(f, unit))
        return OK;
    region_take(r, count, forward_state_bytes(f, unit));
    void **memory = region_seal(r);
    return f->device->ops->alloc(f->device, r->size, uses[unit], memory, err);
}

static char *state_at(const forward *f, state_unit unit, int32_t number)
{
    return f->states[unit].memory.base + (size_t)number * forward_state_bytes(f, unit);
}

void forward_copy_state(forward *f, state_unit unit, int32_t to, int32_t from)
{
    if (!forward_state_bytes(f, unit))
        return;
    f->device->ops->copy(f->device, state_at(f, unit, to), state_at(f, unit, from),
                         forward_state_bytes(f, unit));
}

void forward_poison_state(forward *f, state_unit unit, int32_t number)
{
    size_t bytes = forward_state_bytes(f, unit);
    if (!bytes)
        return;
    void *nans = memset(mem_new(bytes, 1), 0xff, bytes);
    f->device->ops->upload(f->device, state_at(f, unit, number), nans, bytes);
    free(nans);
}

/* ---- The model: its embedding, its blocks and its head ---- */

/* Steps that only decode recur, and their launches are recorded. */
static bool recurs(const step *s)
{
    return s->n_decodes == s->n_rows && s->n_draws == s->n_rows;
}

static bool is_adapted(const step *s)
{
    for (int32_t i = 0; i < s->n_rows; i++)
        if (s->adapters[i] != NO_ADAPTER)
            return true;
    return false;
}

/* After the last block that has state, a row matters only if the head picks it. */
static row_range drawn_rows(const step *s)
{
    int32_t first = s->n_rows, end = 0;
    for (int32_t i = 0; i < s->n_draws; i++) {
        first = MIN(first, s->picks[i]);
        end = MAX(end, s->picks[i] + 1);
    }
    return (row_range){first, MAX(end - first, 0)};
}

typedef struct {
    const forward *f;
    const step *s;
    bool logprobs;
} launch;

static pass pass_for(const forward *f, const step *s)
{
    const step *in = &f->inputs;
    pass p = f->pass;
    p.table = f->table;
    p.hidden = f->arch.hidden;
    p.rows = (step_rows){s->n_rows, s->n_spans, s->n_decodes, in->positions,
                         in->slots, in->spans,  in->pages};
    p.n_runs = s->n_runs;
    p.runs = in->runs;
    p.wanted = (row_range){0, s->n_rows};
    p.faults = in->faults;
    p.adapters.of_rows = is_adapted(s) ? in->adapters : NULL;
    return p;
}

static void run_block(const forward *f, size_t i, pass *p)
{
    const block_spec *b = arch_block(&f->arch, i);
    state_unit unit = page_unit_of(f, b);
    const state_store *pages = &f->states[unit], *cells = &f->states[STATE_CELL];
    p->rows.slots = unit == STATE_PAGE ? f->inputs.slots : f->inputs.sliding_slots;
    p->rows.pages = unit == STATE_PAGE ? f->inputs.pages : f->inputs.sliding_pages;
    if (pages->unit_bytes)
        p->pages = (kv_layer){pages->memory.base + pages->offsets[i], pages->unit_bytes};
    if (cells->unit_bytes)
        p->cells = (cell_layer){cells->memory.base + cells->offsets[i], cells->unit_bytes};
    adapter_set_enter(f->adapters, i, &p->adapters);
    block_kind_of(b)->run(b, f->weights->blocks.at[i], f->scratch[f->arch.blocks.at[i]], p);
}

static void run_embedding(const forward *f, const pass *p)
{
    const step *in = &f->inputs;
    embedding_run(&f->arch, &f->weights->head, p,
                  &(embedded_rows){in->tokens, in->parts, in->places, in->results});
}

static void run_head(const launch *l, const pass *p)
{
    const forward *f = l->f;
    const step *in = &f->inputs;
    if (l->s->n_pooled) {
        pooled_rows rows = f->pooled;
        rows.n_picks = l->s->n_draws;
        rows.n_prompts = l->s->n_pooled;
        rows.picks = p->x == rows.picked ? NULL : rows.picks;
        head_pool(&f->arch, &f->weights->head, p, &rows);
        return;
    }
    for (int32_t first = 0; first < l->s->n_draws; first += p->table->logit_rows) {
        logit_args slab = {.n_rows = MIN(l->s->n_draws - first, p->table->logit_rows),
                           .logits = f->logits,
                           .draws = in->draws + first,
                           .adjustments = in->adjustments,
                           .masks = in->masks,
                           .results = in->results + first};
        head_run(&f->arch, &f->weights->head, p, in->picks + first, &slab, l->logprobs);
    }
}

/* One row of each prompt lies all over a step, so those are gathered, each as a mean of itself, and
 * take the place of x. */
static void gather_picks(const forward *f, int32_t n, pass *p)
{
    p->table->pool(p->table, &(pool_args){n, p->hidden, f->inputs.pooled, p->x, f->pooled.picked});
    p->x = f->pooled.picked;
    p->wanted = (row_range){0, n};
    if (p->adapters.of_rows)
        p->adapters.of_rows = f->inputs.pooled_adapters;
}

static void run_model(void *context)
{
    const launch *l = context;
    const forward *f = l->f;
    pass p = pass_for(f, l->s);
    run_embedding(f, &p);
    for (size_t i = 0; i < f->arch.blocks.n; i++) {
        if (i == f->last_with_state && !recurs(l->s))
            p.wanted = drawn_rows(l->s);
        run_block(f, i, &p);
        if (i == f->last_with_state && l->s->n_pooled && f->arch.head.pooling != POOL_MEAN)
            gather_picks(f, l->s->n_pooled, &p);
    }
    run_head(l, &p);
}

static void run_only_head(void *context)
{
    const launch *l = context;
    pass p = pass_for(l->f, l->s);
    p.x = l->f->final_rows;
    run_head(l, &p);
}

/* ---- Steps ---- */

static void reach_positions(forward *f, const step *s)
{
    int32_t end = 0;
    for (const row_span *rows = s->spans; rows < s->spans + s->n_spans; rows++)
        end = MAX(end, rows->first_position + rows->n_rows);
    for (size_t i = 0; i < f->arch.kinds.n; i++) {
        const block_spec *b = &f->arch.kinds.at[i];
        if (block_kind_of(b)->reach)
            block_kind_of(b)->reach(b, f->table, f->scratch[i], end);
    }
}

step *forward_next_step(forward *f)
{
    step *s = &f->steps[f->n_started % DEVICE_MARKS];
    s->n_rows = s->n_spans = s->n_decodes = s->n_pages = 0;
    s->n_draws = s->n_adjustments = s->n_masks = s->n_runs = s->n_pooled = 0;
    return s;
}

static void upload_step(const forward *f, const step *s)
{
    device *d = f->device;
    const added_tables *added = &f->arch.added;
    for (int32_t i = 0; added->positions && i < s->n_rows; i++)
        s->places[i] = added->first_position + s->positions[i];
    bool adapted = is_adapted(s), gathers = adapted && f->arch.head.pooling != POOL_MEAN;
    for (int32_t i = 0; gathers && i < s->n_pooled; i++)
        s->pooled_adapters[i] = s->adapters[s->pooled[i].first];
#define UPLOAD(array, count)                                                                       \
    if ((count) > 0)                                                                               \
    d->ops->upload(d, f->inputs.array, s->array, (size_t)(count) * sizeof *s->array)
    UPLOAD(tokens, s->n_rows);
    UPLOAD(positions, s->n_rows);
    UPLOAD(slots, s->n_rows);
    UPLOAD(adapters, adapted ? s->n_rows : 0);
    UPLOAD(pooled_adapters, gathers ? s->n_pooled : 0);
    UPLOAD(faults, s->n_rows);
    UPLOAD(spans, s->n_spans);
    UPLOAD(runs, s->n_runs);
    UPLOAD(pages, s->n_pages);
    UPLOAD(sliding_slots, f->window ? s->n_rows : 0);
    UPLOAD(sliding_pages, f->window ? s->n_pages : 0);
    UPLOAD(picks, s->n_draws);
    UPLOAD(parts, added->parts ? s->n_rows : 0);
    UPLOAD(places, added->positions ? s->n_rows : 0);
    UPLOAD(pooled, s->n_pooled);
    UPLOAD(draws, s->n_pooled ? 0 : s->n_draws);
    UPLOAD(adjustments, s->n_adjustments);
    UPLOAD(masks, (size_t)s->n_masks * mask_words(f));
#undef UPLOAD
}

void forward_start(forward *f, step *s)
{
    device *d = f->device;
    launch p = {f, s, false};
    for (int32_t i = 0; !s->n_pooled && i < s->n_draws; i++)
        p.logprobs |= s->draws[i].top_count >= 0;
    if (!f->final_rows)
        memset(s->faults, 0, (size_t)s->n_rows * sizeof *s->faults);
    /* So that what is recorded depends on the count of rows alone. */
    while (s->n_runs && s->n_runs < s->n_rows && recurs(s))
        s->runs[s->n_runs++] = (cell_run){.first_row = s->n_rows};
    reach_positions(f, s);
    upload_step(f, s);

    uint64_t shape = (uint64_t)s->n_rows << 2 | (uint64_t)is_adapted(s) << 1 | p.logprobs;
    if (f->final_rows)
        d->ops->run(d, 0, run_only_head, &p);
    else
        d->ops->run(d, recurs(s) ? shape : 0, run_model, &p);

    d->ops->download(d, s->faults, f->inputs.faults, (size_t)s->n_rows * sizeof *s->faults);
    if (s->n_pooled)
        d->ops->download(d, s->values, f->inputs.values, (size_t)s->n_pooled * value_bytes(f));
    else if (s->n_draws)
        d->ops->download(d, s->results, f->inputs.results, (size_t)s->n_draws * sizeof *s->results);
    d->ops->mark(d, (int)(f->n_started++ % DEVICE_MARKS));
}

status forward_wait(forward *f, const step *s, diag *err)
{
    return f->device->ops->wait(f->device, (int)(s - f->steps), err);
}

/* ---- One part at a time ---- */

model_weights *forward_weights(forward *f)
{
    return f->weights;
}

kernel_table *forward_table(forward *f)
{
    return f->table;
}

size_t forward_adapter_bytes(const forward *f)
{
    return adapter_set_bytes(f->adapters, f->table);
}

status forward_load_adapters(forward *f, diag *err)
{
    return adapter_set_load(f->adapters, f->table, err);
}

status forward_by_parts(forward *f, diag *err)
{
    TRY(lay_out_states(f, true, err));
    return reserve_working_memory(f, err);
}

typedef struct {
    const forward *f;
    int32_t block;
    pass pass;
} part_launch;

static void run_part(void *context)
{
    part_launch *l = context;
    const forward *f = l->f;
    if (l->block == THE_EMBEDDING)
        run_embedding(f, &l->pass);
    else
        run_block(f, (size_t)l->block, &l->pass);
}

status forward_run_part(forward *f, step *s, int32_t block, float *x, row_range wanted,
                        expert_feed feed, diag *err)
{
    device *d = f->device;
    part_launch l = {f, block, pass_for(f, s)};
    l.pass.x = x;
    l.pass.wanted = wanted;
    l.pass.feed = feed;
    reach_positions(f, s);
    upload_step(f, s);
    d->ops->run(d, 0, run_part, &l);
    d->ops->download(d, s->faults, f->inputs.faults, (size_t)s->n_rows * sizeof *s->faults);
    return device_finish(d, err);
}

void forward_draw_from(forward *f, float *x)
{
    f->final_rows = x;
}
