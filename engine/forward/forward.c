#include "engine/forward/forward.h"

#include "engine/blocks/weights.h"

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

    region working;                /* on the device: what follows, down to the states */
    step inputs;                   /* only its arrays */
    pass pass;                     /* likewise */
    void *scratch[ARCH_MAX_KINDS]; /* each kind's own struct */
    float *logits;                 /* [logit_rows][vocab] */

    state_store states[STATE_UNITS];
    size_t last_with_state; /* of the blocks */

    region staging;
    step steps[DEVICE_MARKS];
    size_t n_started;
};

static size_t mask_words(const forward *f)
{
    return (size_t)CEIL_DIV(f->arch.vocab, 32);
}

static void lay_out_step(const forward *f, region *b, step *s)
{
    size_t rows = (size_t)f->limits.rows, spans = (size_t)f->limits.spans;
    size_t pages = (size_t)f->limits.sequences * CEIL_DIV(f->limits.positions, PAGE_TOKENS);
    s->tokens = region_take(b, rows, sizeof *s->tokens);
    s->positions = region_take(b, rows, sizeof *s->positions);
    s->slots = region_take(b, rows, sizeof *s->slots);
    s->faults = region_take(b, rows, sizeof *s->faults);
    s->spans = region_take(b, spans, sizeof *s->spans);
    s->runs = region_take(b, spans, sizeof *s->runs);
    s->picks = region_take(b, rows, sizeof *s->picks);
    s->draws = region_take(b, rows, sizeof *s->draws);
    s->results = region_take(b, rows, sizeof *s->results);
    s->pages = region_take(b, pages, sizeof *s->pages);
    s->masks = region_take(b, (size_t)f->limits.masks * mask_words(f), sizeof *s->masks);
    s->adjustments = region_take(b, (size_t)f->limits.adjustments, sizeof *s->adjustments);
}

static void lay_out(forward *f)
{
    const arch *a = &f->arch;
    const kernel_table *t = f->table;
    size_t stream_values = (size_t)f->limits.rows * (size_t)a->hidden;
    region *b = &f->working;
    bool has_gain = false;
    f->pass.x = region_take(b, stream_values, sizeof(float));
    f->pass.normed = region_take(b, t->operand_bytes(f->limits.rows, a->hidden), 1);
    for (size_t i = 0; i < a->kinds.n; i++) {
        block_kind_of(&a->kinds.at[i])->lay_out(&a->kinds.at[i], a->hidden, t, f->scratch[i], b);
        has_gain |= a->kinds.at[i].gain != 1;
    }
    f->pass.update = region_take(b, has_gain ? stream_values : 0, sizeof(float));
    f->logits = region_take(b, (size_t)t->logit_rows * a->vocab, sizeof(float));
    lay_out_step(f, b, &f->inputs);
    for (int i = 0; i < DEVICE_MARKS; i++)
        lay_out_step(f, &f->staging, &f->steps[i]);
}

static status reserve_working_memory(forward *f, diag *err)
{
    device *d = f->device;
    lay_out(f);
    void **working = region_seal(&f->working), **staging = region_seal(&f->staging);
    TRY(d->ops->alloc(d, f->working.size, "a step's activations (lower --prefill-chunk)", working,
                      err));
    TRY(d->ops->alloc_staging(d, f->staging.size, staging, err));
    lay_out(f);
    return OK;
}

static void add_state(state_store *store, size_t block, size_t bytes)
{
    store->offsets[block] = store->unit_bytes;
    store->unit_bytes += bytes;
}

static status lay_out_states(forward *f, diag *err)
{
    for (size_t i = 0; i < f->arch.blocks.n; i++) {
        const block_spec *b = arch_block(&f->arch, i);
        state_size size = {0};
        if (!block_kind_of(b)->state)
            continue;
        TRY(block_kind_of(b)->state(b, f->table, &size, err));
        add_state(&f->states[STATE_PAGE], i, size.page);
        add_state(&f->states[STATE_CELL], i, size.cell);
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
                    const step_limits *limits, forward **out, diag *err)
{
    forward *f = mem_new(1, sizeof *f);
    f->arch = *a;
    f->limits = *limits;
    f->device = b->device;
    f->weights = weights_declare(a);
    for (size_t i = 0; i < a->kinds.n; i++)
        f->scratch[i] = mem_new(1, block_kind_of(&a->kinds.at[i])->scratch_size);
    kernel_limits sizes = kernel_limits_for(a, limits);
    status s = weights_describe(f->weights, weights, b->profile, err);
    if (s == OK) {
        format_survey has = formats_survey(&f->weights->list);
        sizes.coded_weights = has.coded_weights;
        vec_free(&has.codes);
        s = backend_open_table(b, &sizes, &f->table, err);
    }
    if (s == OK)
        s = lay_out_states(f, err);
    if (s == OK)
        s = weights_load(f->weights, f->table, weights, err);
    if (s == OK)
        s = reserve_working_memory(f, err);
    if (s != OK)
        forward_close(f);
    *out = s == OK ? f : NULL;
    return s;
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
    weights_free(f->weights);
    if (f->table)
        f->table->close(f->table);
    for (size_t i = 0; i < f->arch.kinds.n; i++)
        free(f->scratch[i]);
    free(f);
}

int32_t forward_short_span(const forward *f)
{
    return f->table->short_span;
}

size_t forward_weight_bytes(const forward *f)
{
    return f->weights->memory.size;
}

size_t forward_state_bytes(const forward *f, state_unit unit)
{
    return f->states[unit].unit_bytes;
}

status forward_reserve_state(forward *f, state_unit unit, size_t count, diag *err)
{
    static const char *const uses[] = {
        [STATE_PAGE] = "the KV cache (lower --kv-tokens)",
        [STATE_CELL] = "the recurrent state (lower --max-batch or --snapshot-memory)"};
    region *r = &f->states[unit].memory;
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
    f->device->ops->copy(f->device, state_at(f, unit, to), state_at(f, unit, from),
                         forward_state_bytes(f, unit));
}

void forward_poison_state(forward *f, state_unit unit, int32_t number)
{
    size_t bytes = forward_state_bytes(f, unit);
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

/* After the last block that has state, a row matters only if a token is drawn from it. */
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

static void run_model(void *context)
{
    const launch *l = context;
    const forward *f = l->f;
    const step *s = l->s, *in = &f->inputs;
    const arch *a = &f->arch;
    const state_store *pages = &f->states[STATE_PAGE], *cells = &f->states[STATE_CELL];
    pass p = f->pass;
    p.table = f->table;
    p.hidden = a->hidden;
    p.rows = (step_rows){s->n_rows, s->n_spans, s->n_decodes, in->positions,
                         in->slots, in->spans,  in->pages};
    p.n_runs = s->n_runs;
    p.runs = in->runs;
    p.wanted = (row_range){0, s->n_rows};
    p.faults = in->faults;

    embedding_run(a, &f->weights->head, &p, in->tokens, in->results);
    for (size_t i = 0; i < a->blocks.n; i++) {
        const block_spec *b = arch_block(a, i);
        if (i == f->last_with_state && !recurs(s))
            p.wanted = drawn_rows(s);
        p.pages = (kv_layer){pages->memory.base + pages->offsets[i], pages->unit_bytes};
        if (cells->unit_bytes)
            p.cells = (cell_layer){cells->memory.base + cells->offsets[i], cells->unit_bytes};
        block_kind_of(b)->run(b, f->weights->blocks.at[i], f->scratch[a->blocks.at[i]], &p);
    }
    for (int32_t first = 0; first < s->n_draws; first += p.table->logit_rows) {
        logit_args slab = {.n_rows = MIN(s->n_draws - first, p.table->logit_rows),
                           .logits = f->logits,
                           .draws = in->draws + first,
                           .adjustments = in->adjustments,
                           .masks = in->masks,
                           .results = in->results + first};
        head_run(a, &f->weights->head, &p, in->picks + first, &slab, l->logprobs);
    }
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
    s->n_draws = s->n_adjustments = s->n_masks = s->n_runs = 0;
    return s;
}

static void upload_step(const forward *f, const step *s)
{
    device *d = f->device;
#define UPLOAD(array, count)                                                                       \
    if ((count) > 0)                                                                               \
    d->ops->upload(d, f->inputs.array, s->array, (size_t)(count) * sizeof *s->array)
    UPLOAD(tokens, s->n_rows);
    UPLOAD(positions, s->n_rows);
    UPLOAD(slots, s->n_rows);
    UPLOAD(faults, s->n_rows);
    UPLOAD(spans, s->n_spans);
    UPLOAD(runs, s->n_runs);
    UPLOAD(pages, s->n_pages);
    UPLOAD(picks, s->n_draws);
    UPLOAD(draws, s->n_draws);
    UPLOAD(adjustments, s->n_adjustments);
    UPLOAD(masks, (size_t)s->n_masks * mask_words(f));
#undef UPLOAD
}

void forward_start(forward *f, step *s)
{
    device *d = f->device;
    launch p = {f, s, false};
    for (int32_t i = 0; i < s->n_draws; i++)
        p.logprobs |= s->draws[i].top_count >= 0;
    memset(s->faults, 0, (size_t)s->n_rows * sizeof *s->faults);
    /* So that what is recorded depends on the count of rows alone. */
    while (s->n_runs && s->n_runs < s->n_rows && recurs(s))
        s->runs[s->n_runs++] = (cell_run){.first_row = s->n_rows};
    reach_positions(f, s);
    upload_step(f, s);

    uint64_t shape = (uint64_t)s->n_rows << 1 | p.logprobs;
    d->ops->run(d, recurs(s) ? shape : 0, run_model, &p);

    d->ops->download(d, s->faults, f->inputs.faults, (size_t)s->n_rows * sizeof *s->faults);
    if (s->n_draws)
        d->ops->download(d, s->results, f->inputs.results, (size_t)s->n_draws * sizeof *s->results);
    d->ops->mark(d, (int)(f->n_started++ % DEVICE_MARKS));
}

status forward_wait(forward *f, const step *s, diag *err)
{
    return f->device->ops->wait(f->device, (int)(s - f->steps), err);
}
