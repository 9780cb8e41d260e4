#include "engine/blocks/formats.h"

/* The tensor's format in the kernels' terms. A group of an awkward size becomes a map. */
static weight_format packed_format(const tensor *t)
{
    weight_format f = t->format;
    if (!f.codes)
        return f;
    if (f.groups == 1)
        f.group = ROUND_UP(t->columns, GROUP_UNIT);
    if (f.group % GROUP_UNIT)
        f.group = 0;
    f.banded &= !f.zeros && t->first % BAND_ROWS == 0;
    if (!f.group && f.groups > MAX_MAPPED_GROUPS)
        return (weight_format){.type = DTYPE_F32};
    return f;
}

static int32_t group_of(const tensor *t, int32_t k)
{
    return t->format.group ? k / t->format.group : t->group_of[k];
}

/* In all but the count of their groups. */
static bool alike(const weight_format *f, const weight_format *g)
{
    return f->codes == g->codes && f->type == g->type && f->scales == g->scales &&
           f->group == g->group && f->zero == g->zero && f->zeros == g->zeros;
}

static bool agree(const tensor *a, const tensor *b)
{
    weight_format f = packed_format(a), g = packed_format(b);
    if (!alike(&f, &g) || f.groups != g.groups)
        return false;
    for (int32_t k = 0; format_is_mapped(&f) && a->member == b->member && k < a->columns; k++)
        if (group_of(a, k) != group_of(b, k))
            return false;
    return true;
}

/* `t` does not lead its matrix. Biases lie between experts. */
static const tensor *tensor_before(const tensor *t)
{
    const tensor *earlier = t - 1;
    while (earlier->matrix != t->matrix || earlier->kind != TENSOR_MATRIX)
        earlier--;
    return earlier;
}

void formats_choose(const tensor_list *list, const profile *p)
{
    vec_foreach (const tensor, t, &list->tensors) {
        if (t->kind != TENSOR_MATRIX)
            continue;
        weight_format *f = &t->matrix->format;
        if (tensor_leads(t))
            *f = packed_format(t);
        else if (agree(tensor_before(t), t))
            f->banded &= packed_format(t).banded;
        else
            *f = (weight_format){.type = DTYPE_F32};
        if (!f->codes && p && p->block)
            f->type = DTYPE_BF16;
    }
}

static void *plain_values(const weight_piece *piece, dtype type)
{
    const tensor *t = piece->tensor;
    size_t n = (size_t)t->columns;
    void *values = mem_new((size_t)piece->n_rows * n, dtype_size(type));
    for (size_t row = 0; row < (size_t)piece->n_rows; row++)
        for (size_t k = 0; k < n; k++)
            dtype_store(type, values, row * n + k,
                        weight_load(&t->format, &piece->rows, t->columns, row, k));
    return values;
}

static int32_t *map_of(const tensor *t)
{
    int32_t *map = mem_new((size_t)t->columns, sizeof *map);
    for (int32_t k = 0; k < t->columns; k++)
        map[k] = group_of(t, k);
    return map;
}

void formats_pack(kernel_table *table, const weight_piece *piece, const matrix *into)
{
    const tensor *t = piece->tensor;
    const weight_format *f = &into->format;
    pack_args a = {into, t->part, t->first + piece->first_row, piece->n_rows, piece->rows};
    void *made = NULL;
    if (format_is_mapped(f))
        a.rows.group_of = made = map_of(t);
    else if (f->codes != t->format.codes || f->type != t->format.type)
        a.rows = (weight_rows){.values = made = plain_values(piece, f->type)};
    table->pack_weights(table, &a);
    free(made);
}

static void note_codes(format_survey *found, const weight_format *f)
{
    vec_foreach (const weight_format, known, &found->codes)
        if (alike(known, f) && known->banded == f->banded)
            return;
    vec_push(&found->codes, *f);
}

format_survey formats_survey(const tensor_list *list)
{
    format_survey found = {0};
    vec_foreach (const tensor, t, &list->tensors) {
        if (t->kind != TENSOR_MATRIX)
            continue;
        found.quantised |= t->format.codes != CODES_NONE;
        const matrix *m = t->matrix;
        if (!m->format.codes) {
            found.plain[m->format.type] = true;
            continue;
        }
        note_codes(&found, &m->format);
        size_t rows = (size_t)ROUND_UP(m->outputs, CODED_SIDE) << m->gated;
        if (!t->never_multiplied)
            found.coded_weights = MAX(found.coded_weights, rows * ROUND_UP(m->inputs, CODED_SIDE));
    }
    return found;
}
