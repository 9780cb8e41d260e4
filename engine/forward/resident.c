#include "engine/forward/resident.h"

resident *resident_new(const step_form *form, model_share share, device *d)
{
    const arch *a = form->arch;
    resident *r = mem_new(1, sizeof *r);
    r->form = form;
    r->share = share;
    r->device = d;
    r->weights = weights_declare_share(a, share);
    r->all = part_of_all(r->weights);
    for (size_t i = 0; i < a->kinds.n; i++)
        r->scratch[i] = mem_new(1, block_kind_of(&a->kinds.at[i])->scratch_size);
    return r;
}

void resident_free(resident *r)
{
    if (!r)
        return;
    device *d = r->device;
    for (state_unit unit = 0; unit < STATE_UNITS; unit++)
        states_reserve(&r->states, d, unit, 0, NULL);
    d->ops->release(d, r->working.base, r->working.size);
    part_release(d, &r->all);
    adapter_set_free(r->adapters);
    weights_free(r->weights);
    if (r->table)
        r->table->close(r->table);
    for (size_t i = 0; i < COUNT_OF(r->scratch); i++)
        free(r->scratch[i]);
    free(r);
}

kernel_limits resident_kernel_limits(const resident *r)
{
    const arch *a = r->form->arch;
    const step_limits *limits = &r->form->limits;
    format_survey has = formats_survey(&r->weights->list);
    vec_free(&has.codes);
    kernel_limits most = {limits->rows,
                          limits->spans,
                          limits->positions,
                          .vocab = r->share.index ? 1 : a->vocab,
                          .coded_weights = has.coded_weights,
                          .lag = limits->lag};
    for (const block_spec *b = a->kinds.at; b < a->kinds.at + a->kinds.n; b++) {
        if (b->type != BLOCK_ATTENTION)
            continue;
        head_share own = share_of_heads(r->share, b->attention.heads, b->attention.kv_heads);
        most.heads = MAX(most.heads, own.heads.n);
        most.kv_heads = MAX(most.kv_heads, own.groups.n);
        most.head_dim = MAX(most.head_dim, b->attention.head_dim);
    }
    return most;
}

/* Once the step's arrays are. */
static void lay_out_pooling(resident *r, region *memory)
{
    const head_spec *h = &r->form->arch->head;
    const step_limits *limits = &r->form->limits;
    size_t row_bytes = (size_t)r->form->arch->hidden * sizeof(float);
    r->pooled = (pooled_rows){
        .picks = r->inputs.picks, .ranges = r->inputs.pooled, .vectors = r->inputs.values};
    int32_t picks = h->pooling == POOL_MEAN ? limits->rows : limits->sequences;
    r->pooled.picked = region_take(memory, (size_t)picks, row_bytes);
    if (h->type == HEAD_SCORE) {
        r->pooled.vectors = region_take(memory, (size_t)limits->sequences, row_bytes);
        r->pooled.scores = r->inputs.values;
    }
}

static void lay_out_logits(resident *r, scratch_layout *layout)
{
    int32_t vocab = r->form->arch->vocab;
    size_t column_bytes = (size_t)r->table->logit_rows * sizeof(float);
    layout->piece_bytes =
        MAX(layout->piece_bytes, (size_t)share_of_columns(r->share, vocab).n * column_bytes);
    if (!r->share.index)
        r->logits = region_take(layout->memory, (size_t)vocab, column_bytes);
}

static void lay_out(resident *r)
{
    const arch *a = r->form->arch;
    int32_t rows = r->form->limits.rows;
    size_t stream_bytes = (size_t)rows * (size_t)a->hidden * sizeof(float);
    region *memory = &r->working;
    scratch_layout layout = {r->table, a->hidden, r->share, memory, .piece_bytes = stream_bytes};
    bool is_split = r->share.count > 1, has_update = is_split;
    r->pass = (pass){.table = r->table, .hidden = a->hidden, .share = r->share};
    r->pass.x = region_take(memory, stream_bytes, 1);
    r->pass.normed = region_take(memory, r->table->operand_bytes(rows, a->hidden), 1);
    for (size_t i = 0; i < a->kinds.n; i++) {
        block_kind_of(&a->kinds.at[i])->lay_out(&a->kinds.at[i], &layout, r->scratch[i]);
        has_update |= block_needs_update(&a->kinds.at[i]);
    }
    r->pass.update = region_take(memory, has_update ? stream_bytes : 0, 1);
    adapter_set_lay_out(r->adapters, r->table, &r->pass.adapters, memory);
    step_lay_out(r->form, memory, &r->inputs);
    if (arch_pools(a))
        lay_out_pooling(r, memory);
    else
        lay_out_logits(r, &layout);
    if (is_split) {
        r->pass.piece = region_take(memory, layout.piece_bytes, 1);
        r->named = region_take(memory, (size_t)rows, sizeof *r->named);
    }
}

size_t resident_measure(resident *r)
{
    r->table->limits.max_rows = r->form->limits.rows;
    r->table->limits.max_spans = r->form->limits.spans;
    r->table->limits.max_positions = r->form->limits.positions;
    r->working = (region){0};
    lay_out(r);
    return r->working.used;
}

status resident_reserve(resident *r, diag *err)
{
    resident_measure(r);
    void **memory = region_seal(&r->working);
    TRY(r->device->ops->alloc(r->device, r->working.size,
                              "a step's activations (lower --prefill-chunk)", memory, err));
    lay_out(r);
    return OK;
}

void resident_prepare(resident *r, const step *s)
{
    const arch *a = r->form->arch;
    int32_t end = 0;
    for (const row_span *rows = s->spans; rows < s->spans + s->n_spans; rows++)
        end = MAX(end, rows->first_position + rows->n_rows);
    for (size_t i = 0; i < a->kinds.n; i++) {
        const block_spec *b = &a->kinds.at[i];
        if (block_kind_of(b)->reach)
            block_kind_of(b)->reach(b, r->table, r->scratch[i], end);
    }
    step_upload(r->form, r->device, &r->inputs, s);
}
