#include "engine/blocks/weight_shares.h"

status shares_check(const arch *a, int32_t count, diag *err)
{
    share_limit least = a->hidden < a->vocab ? (share_limit){a->hidden, "hidden columns"}
                                             : (share_limit){a->vocab, "tokens"};
    for (const block_spec *b = a->kinds.at; b < a->kinds.at + a->kinds.n; b++) {
        share_limit own = block_kind_of(b)->most_shares(b);
        least = own.count < least.count ? own : least;
    }
    if (count <= least.count)
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "the model cannot be split among %d devices, since its %s number %d; use %s%d",
                    count, least.name, least.count, least.count > 1 ? "1 to " : "", least.count);
}

/* Whether the rows that the share keeps fall in its matrix's bands as they do in the whole's. */
static bool keeps_bands(const tensor *t)
{
    int32_t to = t->first;
    for (const row_range *r = t->kept.ranges; r < t->kept.ranges + COUNT_OF(t->kept.ranges); r++) {
        if (r->n && (r->first % BAND_ROWS || to % BAND_ROWS))
            return false;
        to += r->n;
    }
    return t->first % BAND_ROWS == 0;
}

void share_describe(model_weights *share, const model_weights *whole)
{
    vec_foreach (tensor, t, &share->list.tensors) {
        const tensor *origin = &whole->list.tensors.at[t->origin];
        t->format = origin->format;
        t->group_of = origin->group_of;
        if (t->kind != TENSOR_MATRIX)
            continue;
        if (tensor_leads(t))
            t->matrix->format = origin->matrix->format;
        t->matrix->format.banded &= keeps_bands(t);
    }
}

static int by_origin(const void *origin, const void *element)
{
    size_t wanted = *(const size_t *)origin, found = ((const tensor *)element)->origin;
    return (wanted > found) - (wanted < found);
}

static weight_rows rows_after(const weight_piece *piece, size_t skipped)
{
    const weight_format *f = &piece->tensor->format;
    size_t scales = skipped * (size_t)f->groups;
    weight_rows rows = piece->rows;
    rows.values = (const char *)rows.values + skipped * value_row_bytes(f, piece->tensor->columns);
    if (f->codes)
        rows.scales = (const char *)rows.scales + scales * scale_size(f->scales);
    if (f->zeros)
        rows.zeros += scales;
    return rows;
}

static void take_rows(const share_to_fill *s, const tensor *own, const weight_piece *piece)
{
    int32_t to = 0;
    for (size_t i = 0; i < COUNT_OF(own->kept.ranges); i++) {
        row_range r = own->kept.ranges[i];
        int32_t first = MAX(r.first, piece->first_row);
        int32_t end = MIN(r.first + r.n, piece->first_row + piece->n_rows);
        if (first < end)
            part_take(s->table, s->part,
                      &(weight_piece){own, to + first - r.first, end - first,
                                      rows_after(piece, (size_t)(first - piece->first_row))});
        to += r.n;
    }
}

static void take_columns(const share_to_fill *s, const tensor *own, const weight_piece *piece)
{
    size_t size = dtype_size(own->format.type), to = 0;
    char *values = mem_new((size_t)own->columns, size);
    for (size_t i = 0; i < COUNT_OF(own->kept.ranges); i++) {
        row_range r = own->kept.ranges[i];
        memcpy(values + to * size, (const char *)piece->rows.values + (size_t)r.first * size,
               (size_t)r.n * size);
        to += (size_t)r.n;
    }
    part_take(s->table, s->part, &(weight_piece){own, 0, 1, {.values = values}});
    free(values);
}

typedef struct {
    const share_to_fill *shares;
    size_t n;
} dealing;

static status deal_piece(void *context, const weight_piece *piece, diag *err)
{
    (void)err;
    const dealing *d = context;
    for (const share_to_fill *s = d->shares; s < d->shares + d->n; s++) {
        const tensor_list *list = &s->weights->list;
        const tensor *own = bsearch(&piece->tensor->origin, list->tensors.at, list->tensors.n,
                                    sizeof *own, by_origin);
        if (!own)
            continue;
        if (!own->kept.is_cut)
            part_take(s->table, s->part,
                      &(weight_piece){own, piece->first_row, piece->n_rows, piece->rows});
        else if (own->kind != TENSOR_MATRIX && piece->tensor->rows == 1)
            take_columns(s, own, piece);
        else
            take_rows(s, own, piece);
    }
    return OK;
}

status shares_fill(const model_weights *whole, const weight_source *source,
                   const share_to_fill *shares, size_t n, diag *err)
{
    TRY(source->stream(source->self, &whole->list, deal_piece, &(dealing){shares, n}, err));
    for (size_t i = 0; i < n; i++)
        TRY(device_finish(shares[i].table->device, err));
    return OK;
}
