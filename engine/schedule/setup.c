/* From a configuration to a scheduler that is ready to run: defaults, and loading or sweeping. */
#include "base/device/cpu.h"
#include "base/note.h"
#include "engine/blocks/weight_shares.h"
#include "engine/forward/selftest_model.h"
#include "engine/schedule/scheduler.h"

enum {
    DEFAULT_BATCH = 256,
    LARGEST_CHUNK = 16384, /* a larger one gains nothing, and costs memory */
    SHORT_TEXT = 4,        /* tokens; a batch of such still fills a step */
    DRAFT_ROWS = 64,
    SPARE_SPANS = 2 * DRAFT_ROWS,
    SPARE_MASKS = 256,
    ADJUSTMENTS = ARCH_MAX_VOCAB, /* so that one draw always fits */
    LEAST_LAG = 4,                /* so that a prompt's tail needs no step of its own */
    MOST_LAG = 8, /* a draft can be no longer, and each row adds about 1% to a cell */
    RESERVED_BESIDE_WEIGHTS = 512 << 20, /* by threads, steps and a cache, with ease */
};

static void resolve_defaults(scheduler *s, const arch *a, const backend *b)
{
    engine_config *c = &s->config;
    bool gpu = b->device->kind == DEVICE_CUDA;
    c->backend = (backend_options){.device = gpu ? "cuda" : "cpu",
                                   .arithmetic = b->profile->name,
                                   .isa = b->set->name,
                                   .threads = gpu ? 0 : pool_threads(b->device->threads),
                                   .fast = b->fast,
                                   .shares = b->group->n};
    c->prefill_chunk = c->prefill_chunk ? MIN(c->prefill_chunk, LARGEST_CHUNK) : gpu ? 4096 : 512;
    int32_t texts = arch_pools(a) ? MIN(c->prefill_chunk / SHORT_TEXT, ENGINE_MAX_BATCH) : 0;
    c->max_batch = c->max_batch ? c->max_batch : MAX(DEFAULT_BATCH, texts);
    s->whole_prompts = arch_takes_whole_prompts(a);
    c->no_prefix_cache |= s->whole_prompts;
    c->max_context = c->max_context ? c->max_context : a->max_positions;
    if (c->look_ahead == LOOK_AHEAD_AUTO)
        c->look_ahead = gpu ? LOOK_AHEAD_ON : LOOK_AHEAD_OFF;
    s->cheap_rows = gpu ? 64 : 4;
    s->limits = (step_limits){
        .rows = c->prefill_chunk + c->max_batch + (c->speculate ? DRAFT_ROWS : 0),
        .sequences = c->max_batch,
        .spans = c->max_batch + (gpu ? SPARE_SPANS : 0),
        .positions = c->max_context,
        .adjustments = ADJUSTMENTS,
        .masks = c->max_batch + SPARE_MASKS,
        .lag = MIN(MAX(c->speculate, LEAST_LAG), MOST_LAG),
    };
}

typedef enum { FITS, FITS_TIGHTLY, DOES_NOT_FIT } fit;

/* A limit on address space counts all that is reserved already, so only trying tells. */
static bool can_reserve(device *d, size_t bytes)
{
    void *memory = NULL;
    diag ignored;
    bool can = d->ops->alloc(d, bytes, "the weights", &memory, &ignored) == OK;
    d->ops->release(d, memory, bytes);
    return can;
}

/* What the fullest memory holds of the weights. */
static size_t most_weights(const forward *f, const device_group *g)
{
    size_t most = 0;
    for (int i = 0; i < g->n; i++)
        most = MAX(most, forward_share_bytes(f, i).weights);
    return g->one_memory ? forward_weight_bytes(f) : most;
}

/* Unless it FITS, `why` says so, and what can be done. */
static fit fit_of(const forward *f, const device_group *g, diag *why)
{
    device *d = g->at[0];
    bool gpu = d->kind == DEVICE_CUDA;
    size_t weights = most_weights(f, g);
    size_t memory = !gpu            ? cpu_usable_memory()
                    : g->one_memory ? d->ops->free_bytes(d)
                                    : group_free_bytes(g);
    size_t limit = gpu ? SIZE_MAX : cpu_reservable_memory();
    fit found = FITS;
    if (weights >= memory || (limit != SIZE_MAX && !can_reserve(d, weights)))
        found = DOES_NOT_FIT;
    else if (weights > memory / 10 * (gpu ? 9 : 8) ||
             weights + MIN(RESERVED_BESIDE_WEIGHTS, limit / 2) > limit)
        found = FITS_TIGHTLY;
    if (found != FITS)
        diag_set(why, ERR_UNAVAILABLE,
                 "the model does not fit: its weights take %zu MiB%s, and %s has %zu MiB%s. To "
                 "generate, use %s; `replay`, `golden check` and scoring (`run --input`, with "
                 "max_tokens of 0 or 1) work here, block by block",
                 CEIL_DIV(weights, 1 << 20), g->one_memory ? "" : " of each GPU",
                 gpu ? d->name : "this process", MIN(memory, limit) >> 20,
                 gpu ? " free" : " for everything",
                 gpu ? "a quantised model, a larger GPU, more GPUs (--tensor-parallel-size) or "
                       "--device cpu"
                     : "a quantised model or more memory");
    return found;
}

static void close_forward(scheduler *s)
{
    sweep_close(s->sweep);
    s->sweep = NULL;
    forward_close(s->forward);
}

static status open_sweep(scheduler *s, const arch *a, const weight_source *weights,
                         const backend *b, size_t earlier_peak, diag *err)
{
    const engine_config *c = &s->config;
    step_limits most = budget_limits(a, c->max_context);
    close_forward(s);
    TRY(forward_open_alone(a, b, weights, s->config.adapters, &most, &s->forward, err));
    constraint_cache_prepare(s->grammars); /* so that its memory is counted */
    size_t peak = cpu_peak_memory();
    memory_cap cap = {c->max_memory, c->callers_memory,
                      peak > earlier_peak ? peak : c->callers_peak};
    return sweep_open(s->forward, a, weights, c->max_context, cap, &s->sweep, err);
}

static status settle_sweep(scheduler *s, diag *err)
{
    engine_config *c = &s->config;
    note_printf("the model's %zu MiB of weights will pass block by block; hashing them first",
                CEIL_DIV(forward_weight_bytes(s->forward), 1 << 20));
    TRY(sweep_settle(s->sweep, err));
    s->limits = sweep_budget_of(s->sweep)->limits;
    c->prefill_chunk = s->limits.rows;
    c->max_batch = s->limits.sequences;
    c->speculate = 0;
    c->look_ahead = LOOK_AHEAD_OFF;
    state_sizes numbers = {.n_pages = 2 * CEIL_DIV(c->max_context, PAGE_TOKENS) + c->max_batch};
    c->kv_tokens = numbers.n_pages * PAGE_TOKENS;
    s->stats.pages = (uint64_t)numbers.n_pages;
    s->states = state_cache_new(s->forward, &numbers);
    return OK;
}

static status await_vocab(scheduler *s, vocab_source *await, void *user, diag *err)
{
    if (s->grammars)
        return OK;
    TRY(await(user, &s->vocab, err));
    s->grammars = constraint_cache_new(s->vocab);
    return OK;
}

static status test_kernels(scheduler *s, const arch *a, const weight_source *weights,
                           const backend *b, diag *err)
{
    status tested = selftest_model(a, b, weights, s->config.adapters.n > 0, err);
    s->stats.self_test_failed = tested == ERR_CHECK_FAILED && s->config.unsigned_work;
    if (!s->stats.self_test_failed)
        return tested;
    note_printf("%s", err->message);
    return OK;
}

/* In all the GPUs together, for no more than `part` of each to be used. */
static size_t bytes_to_spare(const device_group *g, double part)
{
    size_t spared = 0;
    for (int i = 0; i < (g->one_memory ? 1 : g->n); i++) {
        size_t free_bytes = g->at[i]->ops->free_bytes(g->at[i]);
        spared += free_bytes - MIN((size_t)(part * (double)g->at[i]->total_bytes), free_bytes);
    }
    return spared;
}

status scheduler_open(scheduler *s, const arch *a, const weight_source *weights, const backend *b,
                      const engine_config *config, vocab_source *await, void *user, diag *err)
{
    if (config->max_context > a->max_positions)
        return diag_set(err, ERR_BAD_INPUT, "a context of %d tokens is past the model's own, of %d",
                        config->max_context, a->max_positions);
    TRY(shares_check(a, b->group->n, err));
    size_t earlier_peak = cpu_peak_memory();
    s->config = *config;
    TAILQ_INIT(&s->requests);
    TAILQ_INIT(&s->running);
    resolve_defaults(s, a, b);
    if (config->gpu_share > 0 && b->device->kind == DEVICE_CUDA)
        s->config.spared_bytes = bytes_to_spare(b->group, config->gpu_share);
    TRY(test_kernels(s, a, weights, b, err));
    TRY(forward_open(a, b, weights, s->config.adapters, &s->limits, &s->forward, err));
    fit found = fit_of(s->forward, b->group, &s->misfit);
    bool must_sweep = config->max_memory || (found == DOES_NOT_FIT && config->sweep);
    if (must_sweep || (found == FITS_TIGHTLY && config->sweep == SWEEP_IF_TIGHT)) {
        /* First, since what the vocabulary takes is not left for the sweep. */
        TRY(await_vocab(s, await, user, err));
        if (open_sweep(s, a, weights, b, earlier_peak, err) == OK)
            return settle_sweep(s, err);
        if (must_sweep)
            return err->code;
        close_forward(s);
        TRY(forward_open(a, b, weights, s->config.adapters, &s->limits, &s->forward, err));
    } else if (found == DOES_NOT_FIT) {
        *err = s->misfit;
        return err->code;
    }
    TRY(forward_load(s->forward, weights, err));
    TRY(reserve_cache(s, b->device, err));
    for (int i = 0; i < b->group->n; i++)
        s->stats.shares[i] = forward_share_bytes(s->forward, i);
    if (s->config.max_batch < config->max_batch)
        note_printf("memory holds the recurrent state of a batch of %d, and not --max-batch's %d",
                    s->config.max_batch, config->max_batch);
    return await_vocab(s, await, user, err);
}

void scheduler_close(scheduler *s)
{
    owners_tidy(s);
    vec_free(&s->owners);
    vec_free(&s->advancing);
    vec_free(&s->allotments);
    constraint_cache_free(s->grammars);
    state_cache_free(s->states);
    sweep_close(s->sweep);
    forward_close(s->forward);
}
