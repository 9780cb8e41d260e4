#include "engine/forward/step.h"

static size_t mask_words(const step_form *f)
{
    return (size_t)CEIL_DIV(f->arch->vocab, 32);
}

static size_t value_bytes(const step_form *f)
{
    return (f->arch->head.type == HEAD_VECTOR ? (size_t)f->arch->hidden : 1) * sizeof(float);
}

void step_lay_out(const step_form *f, region *memory, step *s)
{
    size_t rows = (size_t)f->limits.rows, spans = (size_t)f->limits.spans;
    size_t pages = (size_t)f->limits.sequences * CEIL_DIV(f->limits.positions, PAGE_TOKENS);
    s->tokens = region_take(memory, rows, sizeof *s->tokens);
    s->positions = region_take(memory, rows, sizeof *s->positions);
    s->slots = region_take(memory, rows, sizeof *s->slots);
    s->adapters = region_take(memory, rows, sizeof *s->adapters);
    s->faults = region_take(memory, rows, sizeof *s->faults);
    s->spans = region_take(memory, spans, sizeof *s->spans);
    s->runs = region_take(memory, spans, sizeof *s->runs);
    s->picks = region_take(memory, rows, sizeof *s->picks);
    s->pages = region_take(memory, pages, sizeof *s->pages);
    s->sliding_slots = region_take(memory, f->window ? rows : 0, sizeof *s->sliding_slots);
    s->sliding_pages = region_take(memory, f->window ? pages : 0, sizeof *s->sliding_pages);
    if (arch_pools(f->arch)) {
        s->parts = region_take(memory, rows, sizeof *s->parts);
        s->places = region_take(memory, rows, sizeof *s->places);
        s->pooled = region_take(memory, (size_t)f->limits.sequences, sizeof *s->pooled);
        s->pooled_adapters = region_take(memory, (size_t)f->limits.sequences, sizeof(int32_t));
        s->values = region_take(memory, (size_t)f->limits.sequences, value_bytes(f));
        return;
    }
    s->draws = region_take(memory, rows, sizeof *s->draws);
    s->results = region_take(memory, rows, sizeof *s->results);
    s->masks = region_take(memory, (size_t)f->limits.masks * mask_words(f), sizeof *s->masks);
    s->adjustments = region_take(memory, (size_t)f->limits.adjustments, sizeof *s->adjustments);
}

bool step_is_adapted(const step *s)
{
    for (int32_t i = 0; i < s->n_rows; i++)
        if (s->adapters[i] != NO_ADAPTER)
            return true;
    return false;
}

void step_upload(const step_form *f, device *d, const step *to, const step *s)
{
    const added_tables *added = &f->arch->added;
    bool adapted = step_is_adapted(s);
#define UPLOAD(array, count)                                                                       \
    if ((count) > 0)                                                                               \
    d->ops->upload(d, to->array, s->array, (size_t)(count) * sizeof *s->array)
    UPLOAD(tokens, s->n_rows);
    UPLOAD(positions, s->n_rows);
    UPLOAD(slots, s->n_rows);
    UPLOAD(adapters, adapted ? s->n_rows : 0);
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
    UPLOAD(pooled_adapters, adapted ? s->n_pooled : 0);
    UPLOAD(draws, s->n_pooled ? 0 : s->n_draws);
    UPLOAD(adjustments, s->n_adjustments);
    UPLOAD(masks, (size_t)s->n_masks * mask_words(f));
#undef UPLOAD
}

void step_download(const step_form *f, device *d, step *s, const step *from)
{
    if (s->n_pooled)
        d->ops->download(d, s->values, from->values, (size_t)s->n_pooled * value_bytes(f));
    else if (s->n_draws)
        d->ops->download(d, s->results, from->results, (size_t)s->n_draws * sizeof *s->results);
}
