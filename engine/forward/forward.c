#include "engine/forward/forward.h"

#include "engine/forward/parameters.h"
#include "engine/forward/rope.h"

enum { ROTATION_BATCH = 256 }; /* positions whose angles are worked out at a time */

struct forward {
    arch arch;
    step_limits limits;
    device *device;
    kernel_table *table;
    parameters weights;

    block working;                /* on the device: what follows, down to the pages */
    step inputs;                  /* only its arrays */
    float *x;                     /* [rows][hidden], the residual stream */
    float *qkv;                   /* [rows][heads + 2 kv_heads][head_dim] */
    void *normed, *mixed, *gated; /* operands */
    float *logits;                /* [logit_rows][vocab] */
    float *rotations;             /* [positions][head_dim], of which n_rotations are filled */
    int32_t n_rotations;

    block pages; /* [page][layer] */

    block staging;
    step steps[DEVICE_MARKS];
    size_t n_started;
    float *new_rotations; /* host: [ROTATION_BATCH][head_dim] */
};

static size_t mask_words(const forward *f)
{
    return (size_t)CEIL_DIV(f->arch.vocab, 32);
}

static void lay_out_step(const forward *f, block *b, step *s)
{
    size_t rows = (size_t)f->limits.rows, spans = (size_t)f->limits.spans;
    size_t pages = (size_t)f->limits.sequences * CEIL_DIV(f->limits.positions, PAGE_TOKENS);
    s->tokens = block_take(b, rows, sizeof *s->tokens);
    s->positions = block_take(b, rows, sizeof *s->positions);
    s->slots = block_take(b, rows, sizeof *s->slots);
    s->faults = block_take(b, rows, sizeof *s->faults);
    s->spans = block_take(b, spans, sizeof *s->spans);
    s->picks = block_take(b, rows, sizeof *s->picks);
    s->draws = block_take(b, rows, sizeof *s->draws);
    s->results = block_take(b, rows, sizeof *s->results);
    s->pages = block_take(b, pages, sizeof *s->pages);
    s->masks = block_take(b, (size_t)f->limits.masks * mask_words(f), sizeof *s->masks);
    s->adjustments = block_take(b, (size_t)f->limits.adjustments, sizeof *s->adjustments);
}

static void lay_out(forward *f)
{
    const arch *a = &f->arch;
    const kernel_table *t = f->table;
    int32_t rows = f->limits.rows;
    block *b = &f->working;
    f->x = block_take(b, (size_t)rows * a->hidden, sizeof(float));
    f->qkv =
        block_take(b, (size_t)rows * (a->heads + 2 * a->kv_heads) * a->head_dim, sizeof(float));
    f->normed = block_take(b, t->operand_bytes(rows, a->hidden), 1);
    f->mixed = block_take(b, t->operand_bytes(rows, a->heads * a->head_dim), 1);
    f->gated = block_take(b, t->operand_bytes(rows, a->mlp), 1);
    f->logits = block_take(b, (size_t)t->logit_rows * a->vocab, sizeof(float));
    f->rotations = block_take(
        b, (size_t)ROUND_UP(f->limits.positions, ROTATION_BATCH) * a->head_dim, sizeof(float));
    lay_out_step(f, b, &f->inputs);
    for (int i = 0; i < DEVICE_MARKS; i++)
        lay_out_step(f, &f->staging, &f->steps[i]);
}

static status reserve_working_memory(forward *f, diag *err)
{
    device *d = f->device;
    lay_out(f);
    void **working = block_seal(&f->working), **staging = block_seal(&f->staging);
    TRY(d->ops->alloc(d, f->working.size, "a step's activations (lower --prefill-chunk)", working,
                      err));
    TRY(d->ops->alloc_staging(d, f->staging.size, staging, err));
    lay_out(f);
    return OK;
}

status forward_open(const arch *a, const backend *b, const weight_source *weights,
                    const step_limits *limits, forward **out, diag *err)
{
    forward *f = mem_new(1, sizeof *f);
    f->arch = *a;
    f->limits = *limits;
    f->device = b->device;
    f->new_rotations = mem_new((size_t)ROTATION_BATCH * a->head_dim, sizeof(float));
    kernel_limits sizes = {.max_rows = limits->rows,
                           .max_spans = limits->spans,
                           .max_positions = limits->positions,
                           .heads = a->heads,
                           .kv_heads = a->kv_heads,
                           .head_dim = a->head_dim,
                           .vocab = a->vocab};
    status s = backend_open_table(b, &sizes, &f->table, err);
    if (s == OK)
        s = parameters_load(a, f->table, weights, &f->weights, err);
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
    if (f->pages.base)
        d->ops->release(d, f->pages.base, f->pages.size);
    if (f->working.base)
        d->ops->release(d, f->working.base, f->working.size);
    if (f->staging.base)
        d->ops->release_staging(d, f->staging.base, f->staging.size);
    parameters_free(&f->weights, d);
    if (f->table)
        f->table->close(f->table);
    free(f->new_rotations);
    free(f);
}

int32_t forward_short_span(const forward *f)
{
    return f->table->short_span;
}

size_t forward_weight_bytes(const forward *f)
{
    return f->weights.memory.size;
}

static head_shape shape_of(const forward *f)
{
    return (head_shape){f->arch.heads, f->arch.kv_heads, f->arch.head_dim};
}

size_t forward_page_bytes(const forward *f)
{
    return (size_t)f->arch.layers * f->table->kv_layer_bytes(f->table, shape_of(f));
}

status forward_reserve_pages(forward *f, size_t n_pages, diag *err)
{
    block_take(&f->pages, n_pages, forward_page_bytes(f));
    void **memory = block_seal(&f->pages);
    return f->device->ops->alloc(f->device, f->pages.size, "the KV cache (lower --kv-tokens)",
                                 memory, err);
}

static char *page_at(const forward *f, int32_t page)
{
    return f->pages.base + (size_t)page * forward_page_bytes(f);
}

void forward_copy_page(forward *f, int32_t to, int32_t from)
{
    f->device->ops->copy(f->device, page_at(f, to), page_at(f, from), forward_page_bytes(f));
}

void forward_poison_page(forward *f, int32_t page)
{
    size_t bytes = forward_page_bytes(f);
    void *nans = memset(mem_new(bytes, 1), 0xff, bytes);
    f->device->ops->upload(f->device, page_at(f, page), nans, bytes);
    free(nans);
}

/* ---- The model, as its formula ---- */

static void norm(const forward *f, const float *x, int32_t n_rows, const int32_t *pick,
                 const float *weight)
{
    f->table->norm(f->table, &(norm_args){.n_rows = n_rows,
                                          .width = f->arch.hidden,
                                          .in = x,
                                          .pick = pick,
                                          .weight = weight,
                                          .eps = f->arch.norm_eps,
                                          .out = f->normed});
}

typedef struct {
    int32_t first, n;
} row_range;

/* Every row gets its keys and values; only the `wanted` ones are sure to get the layer's output. */
static void run_layer(const forward *f, int32_t index, const step_rows *rows, row_range wanted)
{
    kernel_table *t = f->table;
    const layer_parameters *w = &f->weights.layers[index];
    kv_layer cache = {f->pages.base + (size_t)index * t->kv_layer_bytes(t, shape_of(f)),
                      forward_page_bytes(f)};
    int32_t n = rows->n_rows, window = f->arch.slides[index] ? f->arch.window : 0;

    /* x += out(attention(rope(qkv(norm(x))))) */
    norm(f, f->x, n, NULL, w->attention_norm);
    t->matmul(t, &(matmul_args){&w->qkv, n, f->normed, f->qkv, .accumulate = false});
    t->rope_store_kv(t, &(rope_args){.rows = *rows,
                                     .qkv = f->qkv,
                                     .q_norm = w->q_norm,
                                     .k_norm = w->k_norm,
                                     .eps = f->arch.norm_eps,
                                     .rotations = f->rotations,
                                     .cache = cache,
                                     .faults = f->inputs.faults,
                                     .shape = shape_of(f)});
    if (!wanted.n)
        return;
    t->attention(t, &(attention_args){*rows, f->qkv, cache, window, f->mixed, shape_of(f), 0});
    t->matmul(t, &(matmul_args){&w->out, n, f->mixed, f->x, .accumulate = true});

    /* x += down(silu(gate(norm(x))) * up(norm(x))) */
    float *x = f->x + (size_t)wanted.first * (size_t)f->arch.hidden;
    norm(f, x, wanted.n, NULL, w->mlp_norm);
    t->matmul(t, &(matmul_args){&w->gate_up, wanted.n, f->normed, f->gated, .accumulate = false});
    t->matmul(t, &(matmul_args){&w->down, wanted.n, f->gated, x, .accumulate = true});
}

/* Steps that only decode recur, and their launches are recorded. */
static bool recurs(const step *s)
{
    return s->n_decodes == s->n_rows && s->n_draws == s->n_rows;
}

/* The last layer's output is read only where a token is drawn. */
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
} pass;

static void run_model(void *context)
{
    const pass *p = context;
    const forward *f = p->f;
    const step *in = &f->inputs;
    kernel_table *t = f->table;
    step_rows rows = {p->s->n_rows, p->s->n_spans, p->s->n_decodes, in->positions,
                      in->slots,    in->spans,     in->pages};

    t->embed(t, &(embed_args){&f->weights.embedding, rows.n_rows, in->tokens, in->results, f->x});
    row_range all = {0, rows.n_rows};
    for (int32_t layer = 0; layer < f->arch.layers - 1; layer++)
        run_layer(f, layer, &rows, all);
    run_layer(f, f->arch.layers - 1, &rows, recurs(p->s) ? all : drawn_rows(p->s));
    for (int32_t first = 0; first < p->s->n_draws; first += t->logit_rows) {
        int32_t n = MIN(p->s->n_draws - first, t->logit_rows);
        logit_args slab = {n,         f->logits,          in->draws + first, in->adjustments,
                           in->masks, in->results + first};
        norm(f, f->x, n, in->picks + first, f->weights.final_norm);
        t->matmul(t,
                  &(matmul_args){&f->weights.head, n, f->normed, f->logits, .accumulate = false});
        t->hash_rows(t, &slab);
        t->sample(t, &slab);
        if (p->logprobs)
            t->logprobs(t, &slab);
    }
}

/* ---- Steps ---- */

static void extend_rotations(forward *f, const step *s)
{
    size_t dim = (size_t)f->arch.head_dim;
    for (const row_span *rows = s->spans; rows < s->spans + s->n_spans; rows++)
        for (; f->n_rotations < rows->first_position + rows->n_rows;
             f->n_rotations += ROTATION_BATCH) {
            rope_rotations(&f->arch.rope, f->arch.head_dim, f->n_rotations, ROTATION_BATCH,
                           f->new_rotations);
            f->device->ops->upload(f->device, f->rotations + (size_t)f->n_rotations * dim,
                                   f->new_rotations, ROTATION_BATCH * dim * sizeof(float));
        }
}

step *forward_next_step(forward *f)
{
    step *s = &f->steps[f->n_started % DEVICE_MARKS];
    s->n_rows = s->n_spans = s->n_decodes = s->n_pages = 0;
    s->n_draws = s->n_adjustments = s->n_masks = 0;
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
    pass p = {f, s, false};
    for (int32_t i = 0; i < s->n_draws; i++)
        p.logprobs |= s->draws[i].top_count >= 0;
    memset(s->faults, 0, (size_t)s->n_rows * sizeof *s->faults);
    extend_rotations(f, s);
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
