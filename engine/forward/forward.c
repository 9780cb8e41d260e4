#include "engine/forward/forward.h"

#include "engine/blocks/weight_shares.h"

struct forward {
    arch arch;
    step_form form;
    device_group *group;
    int32_t n_shares;
    resident *shares[MAX_SHARES];
    model_weights *whole; /* what the source sees, where there are several shares */
    float *final_rows;    /* what the head draws from, if the weights are loaded by parts */

    region staging;
    step steps[DEVICE_MARKS];
    int32_t *faults[DEVICE_MARKS][MAX_SHARES]; /* of each step, as each share found them */
    size_t n_started;
    uint64_t gathers;
};

static void take_limits(forward *f, const step_limits *limits)
{
    f->form.limits = *limits;
    f->form.limits.rows += arch_takes_whole_prompts(&f->arch) ? limits->positions : 0;
}

static model_weights *whole_weights(const forward *f)
{
    return f->whole ? f->whole : f->shares[0]->weights;
}

static status open_shares(const arch *a, const backend *b, int32_t n, const weight_source *weights,
                          adapter_list adapters, const step_limits *limits, forward **out,
                          diag *err)
{
    forward *f = *out = mem_new(1, sizeof *f);
    f->arch = *a;
    f->form.arch = &f->arch;
    take_limits(f, limits);
    f->group = b->group;
    for (f->n_shares = 0; f->n_shares < n; f->n_shares++)
        f->shares[f->n_shares] =
            resident_new(&f->form, (model_share){f->n_shares, n}, b->group->at[f->n_shares]);
    for (int32_t i = 0; i < n; i++)
        TRY(adapter_set_new(adapters, f->shares[i]->weights, &f->shares[i]->adapters, err));
    f->whole = n > 1 ? weights_declare(a) : NULL;
    TRY(weights_describe(whole_weights(f), weights, b->profile, err));
    for (int32_t i = 0; i < n; i++) {
        resident *r = f->shares[i];
        if (f->whole)
            share_describe(r->weights, f->whole);
        kernel_limits sizes = resident_kernel_limits(r);
        backend own = backend_share(b, i);
        TRY(backend_open_table(&own, &sizes, &r->table, err));
    }
    return OK;
}

status forward_open(const arch *a, const backend *b, const weight_source *weights,
                    adapter_list adapters, const step_limits *limits, forward **out, diag *err)
{
    return open_shares(a, b, b->group->n, weights, adapters, limits, out, err);
}

static void lay_out_staging(forward *f)
{
    size_t rows = (size_t)f->form.limits.rows;
    for (int mark = 0; mark < DEVICE_MARKS; mark++) {
        step_lay_out(&f->form, &f->staging, &f->steps[mark]);
        for (int32_t i = 0; i < f->n_shares; i++)
            f->faults[mark][i] = region_take(&f->staging, rows, sizeof(int32_t));
    }
}

static size_t measure_staging(forward *f)
{
    f->staging = (region){0};
    lay_out_staging(f);
    return f->staging.used;
}

static status lay_out_states(forward *f, bool overlaid, diag *err)
{
    f->form.window = overlaid ? 0 : states_window(&f->arch, f->form.limits.positions);
    for (int32_t i = 0; i < f->n_shares; i++) {
        resident *r = f->shares[i];
        TRY(states_lay_out(&r->states, &f->form, r->share, r->table, overlaid, err));
    }
    return OK;
}

static status reserve_working_memory(forward *f, diag *err)
{
    device *d = f->group->at[0];
    for (int32_t i = 0; i < f->n_shares; i++)
        TRY(resident_reserve(f->shares[i], err));
    measure_staging(f);
    void **staging = region_seal(&f->staging);
    TRY(d->ops->alloc_staging(d, f->staging.size, staging, err));
    lay_out_staging(f);
    return OK;
}

status forward_load_adapters(forward *f, diag *err)
{
    for (int32_t i = 0; i < f->n_shares; i++)
        TRY(adapter_set_load(f->shares[i]->adapters, whole_weights(f), f->shares[i]->table, err));
    return OK;
}

status forward_load(forward *f, const weight_source *weights, diag *err)
{
    /* No later step needs a whole prompt's keys, so each block may overwrite the last one's. */
    TRY(lay_out_states(f, arch_takes_whole_prompts(&f->arch), err));
    share_to_fill shares[MAX_SHARES];
    for (int32_t i = 0; i < f->n_shares; i++) {
        resident *r = f->shares[i];
        TRY(part_reserve(r->weights, r->table, &r->all, err));
        shares[i] = (share_to_fill){r->weights, r->table, &r->all};
    }
    TRY(shares_fill(whole_weights(f), weights, shares, (size_t)f->n_shares, err));
    TRY(forward_load_adapters(f, err));
    return reserve_working_memory(f, err);
}

void forward_close(forward *f)
{
    if (!f)
        return;
    device *d = f->group->at[0];
    for (int32_t i = 0; i < f->n_shares; i++)
        resident_free(f->shares[i]);
    d->ops->release_staging(d, f->staging.base, f->staging.size);
    weights_free(f->whole);
    free(f);
}

int32_t forward_adapter(const forward *f, digest wanted)
{
    return adapter_set_find(f->shares[0]->adapters, wanted);
}

int32_t forward_short_span(const forward *f)
{
    return f->shares[0]->table->short_span;
}

/* ---- Memory ---- */

share_bytes forward_share_bytes(const forward *f, int32_t share)
{
    const resident *r = f->shares[share];
    share_bytes bytes = {part_bytes(r->weights, r->table, &r->all), .working = r->working.size};
    bytes.weights += adapter_set_bytes(r->adapters, r->table);
    for (state_unit unit = 0; unit < STATE_UNITS; unit++)
        bytes.states += r->states.of[unit].memory.size;
    return bytes;
}

size_t forward_weight_bytes(const forward *f)
{
    size_t bytes = 0;
    for (int32_t i = 0; i < f->n_shares; i++)
        bytes += forward_share_bytes(f, i).weights;
    return bytes;
}

int32_t forward_window(const forward *f)
{
    return f->form.window;
}

size_t forward_state_bytes(const forward *f, state_unit unit)
{
    size_t bytes = 0;
    for (int32_t i = 0; i < f->n_shares; i++)
        bytes += f->shares[i]->states.of[unit].unit_bytes;
    return bytes;
}

/* Shares with memories of their own run out when the one with the largest part of a unit does. */
size_t forward_free_bytes(const forward *f)
{
    double times = f->n_shares;
    for (int32_t i = 0; !f->group->one_memory && i < f->n_shares; i++)
        for (state_unit unit = 0; unit < STATE_UNITS; unit++) {
            size_t own = f->shares[i]->states.of[unit].unit_bytes;
            if (own)
                times = MIN(times, (double)forward_state_bytes(f, unit) / (double)own);
        }
    return (size_t)((double)group_free_bytes(f->group) * times);
}

status forward_reserve_state(forward *f, state_unit unit, size_t count, diag *err)
{
    for (int32_t i = 0; i < f->n_shares; i++)
        TRY(states_reserve(&f->shares[i]->states, f->shares[i]->device, unit, count, err));
    return OK;
}

void forward_copy_state(forward *f, state_unit unit, int32_t to, int32_t from)
{
    for (int32_t i = 0; i < f->n_shares; i++)
        states_copy(&f->shares[i]->states, f->shares[i]->device, unit, to, from);
}

void forward_poison_state(forward *f, state_unit unit, int32_t number)
{
    for (int32_t i = 0; i < f->n_shares; i++)
        states_poison(&f->shares[i]->states, f->shares[i]->device, unit, number);
}

/* ---- Steps ---- */

step *forward_next_step(forward *f)
{
    step *s = &f->steps[f->n_started % DEVICE_MARKS];
    s->n_rows = s->n_spans = s->n_decodes = s->n_pages = 0;
    s->n_draws = s->n_adjustments = s->n_masks = s->n_runs = s->n_pooled = 0;
    return s;
}

static void begin(forward *f, step *s, walk *w)
{
    const added_tables *added = &f->arch.added;
    for (int32_t i = 0; added->positions && i < s->n_rows; i++)
        s->places[i] = added->first_position + s->positions[i];
    for (int32_t i = 0; i < s->n_pooled; i++) /* a mean has no use for them */
        s->pooled_adapters[i] = s->adapters[s->pooled[i].first];
    for (int32_t i = 0; i < f->n_shares; i++)
        resident_prepare(f->shares[i], s);
    *w = (walk){&f->arch, f->group, f->shares, f->n_shares, .step = s};
    walk_begin(w);
}

static void download_faults(const resident *r, int32_t *to, const step *s)
{
    r->device->ops->download(r->device, to, r->inputs.faults, (size_t)s->n_rows * sizeof *to);
}

void forward_start(forward *f, step *s)
{
    device_group *g = f->group;
    if (!f->final_rows)
        memset(s->faults, 0, (size_t)s->n_rows * sizeof *s->faults);
    /* So that what is recorded depends on the count of rows alone. */
    while (s->n_runs && s->n_runs < s->n_rows && step_recurs(s))
        s->runs[s->n_runs++] = (cell_run){.first_row = s->n_rows};
    walk w;
    begin(f, s, &w);
    for (int32_t i = 0; !s->n_pooled && i < s->n_draws; i++)
        w.logprobs |= s->draws[i].top_count >= 0;

    uint64_t shape = (uint64_t)s->n_rows << 2 | (uint64_t)step_is_adapted(s) << 1 | w.logprobs;
    uint64_t earlier_gathers = g->gathers;
    if (f->final_rows) {
        w.passes[0].x = f->final_rows;
        g->ops->run(g, 0, walk_head, &w);
    } else {
        g->ops->run(g, step_recurs(s) ? shape : 0, walk_model, &w);
    }
    f->gathers += g->gathers - earlier_gathers;

    int mark = (int)(f->n_started++ % DEVICE_MARKS);
    for (int32_t i = 0; i < f->n_shares; i++)
        download_faults(f->shares[i], f->faults[mark][i], s);
    step_download(&f->form, f->shares[0]->device, s, &f->shares[0]->inputs);
    g->ops->mark(g, mark);
}

/* A share sees the faults of its own heads only. */
status forward_wait(forward *f, const step *s, diag *err)
{
    int mark = (int)(s - f->steps);
    TRY(f->group->ops->wait(f->group, mark, err));
    for (int32_t i = 0; i < f->n_shares; i++)
        for (int32_t row = 0; row < s->n_rows; row++)
            s->faults[row] |= f->faults[mark][i][row];
    return OK;
}

uint64_t forward_gathers(const forward *f)
{
    return f->gathers;
}

/* ---- One part at a time ---- */

status forward_open_alone(const arch *a, const backend *b, const weight_source *weights,
                          adapter_list adapters, const step_limits *limits, forward **out,
                          diag *err)
{
    return open_shares(a, b, 1, weights, adapters, limits, out, err);
}

model_weights *forward_weights(forward *f)
{
    return f->shares[0]->weights;
}

kernel_table *forward_table(forward *f)
{
    return f->shares[0]->table;
}

size_t forward_adapter_bytes(const forward *f)
{
    return adapter_set_bytes(f->shares[0]->adapters, f->shares[0]->table);
}

size_t forward_limit(forward *f, const step_limits *limits)
{
    take_limits(f, limits);
    return resident_measure(f->shares[0]) + measure_staging(f);
}

status forward_by_parts(forward *f, diag *err)
{
    TRY(lay_out_states(f, true, err));
    return reserve_working_memory(f, err);
}

status forward_run_part(forward *f, step *s, int32_t block, float *x, row_range wanted,
                        expert_feed feed, diag *err)
{
    device *d = f->shares[0]->device;
    walk w;
    begin(f, s, &w);
    w.block = block;
    w.passes[0].x = x;
    w.passes[0].wanted = wanted;
    w.passes[0].feed = feed;
    d->ops->run(d, 0, walk_part, &w);
    download_faults(f->shares[0], s->faults, s);
    return device_finish(d, err);
}

void forward_draw_from(forward *f, float *x)
{
    f->final_rows = x;
}
