#include "engine/blocks/weight_part.h"

#include "kernels_invariant/math/bits.h"

weight_part part_of_all(const model_weights *w)
{
    return (weight_part){.ranges = {{0, w->list.tensors.n}}};
}

static size_t end_of_head(const model_weights *w)
{
    size_t end = w->list.tensors.n;
    while (w->list.tensors.at[end - 1].never_multiplied)
        end--;
    return end;
}

/* It is declared last, whether or not it is the head's too. */
weight_part part_of_embedding(const model_weights *w)
{
    size_t first = MIN(end_of_head(w), w->list.tensors.n - 1);
    return (weight_part){.ranges = {{first, w->list.tensors.n - first}}};
}

weight_part part_of_head(const model_weights *w)
{
    size_t end = end_of_head(w), first = end;
    while (w->list.tensors.at[first - 1].block == NO_BLOCK)
        first--;
    return (weight_part){.ranges = {{first, end - first}}};
}

static bool is_of_experts(const tensor *t)
{
    return t->kind == TENSOR_MATRIX && t->matrix->count;
}

/* A block declares its experts last. */
weight_part part_of_block(const model_weights *w, size_t block)
{
    const tensor *all = w->list.tensors.at;
    size_t first = w->first_tensors.at[block], end = first;
    while (all[end].block == (int32_t)block && !is_of_experts(&all[end]))
        end++;
    return (weight_part){.ranges = {{first, end - first}}};
}

weight_part part_of_experts(const model_weights *w, size_t block, int32_t first, int32_t n)
{
    tensor_range before = part_of_block(w, block).ranges[0];
    size_t start = before.first + before.n;
    weight_part p = {.first_expert = first};
    tensor_range *range = p.ranges;
    for (size_t i = 0; i < COUNT_OF(p.experts); i++) {
        const matrix *m = w->list.tensors.at[start].matrix;
        size_t each = (size_t)1 << m->gated;
        p.experts[i] = *m;
        p.experts[i].count = MIN(n, m->count - first);
        for (; w->list.tensors.at[start].matrix == m; start += each * m->count)
            *range++ = (tensor_range){start + each * first, each * p.experts[i].count};
    }
    return p;
}

static void place_matrix(const kernel_table *table, matrix *m, region *memory)
{
    size_t stride = ROUND_UP(table->packed_bytes(m), 256);
    void *placed = region_take(memory, (size_t)MAX(m->count, 1), stride);
    if (memory->base) {
        m->packed = placed;
        m->stride = stride;
    }
}

static void place_array(float **array, size_t n, region *memory)
{
    float *placed = region_take(memory, n, sizeof *placed);
    if (memory->base)
        *array = placed;
}

static void place_bias(matrix *m, region *memory)
{
    place_array(&m->bias, (size_t)MAX(m->count, 1) * (size_t)m->outputs << m->gated, memory);
}

/* In the order of use, so that a prefetch past one matrix lands in the next. Measuring changes
 * nothing, since the same tensors may be loaded meanwhile. */
static void lay_out(const model_weights *w, const kernel_table *table, weight_part *p)
{
    if (p->experts[0].count) {
        bool biased = p->ranges[COUNT_OF(p->experts)].n;
        for (size_t i = 0; i < COUNT_OF(p->experts); i++) {
            place_matrix(table, &p->experts[i], &p->memory);
            if (biased)
                place_bias(&p->experts[i], &p->memory);
        }
        return;
    }
    const tensor *first = w->list.tensors.at + p->ranges[0].first;
    for (const tensor *t = first; t < first + p->ranges[0].n; t++)
        if (t->array)
            place_array(t->array, (size_t)t->rows * (size_t)t->columns, &p->memory);
        else if (tensor_leads(t) && t->kind == TENSOR_BIAS)
            place_bias(t->matrix, &p->memory);
        else if (tensor_leads(t))
            place_matrix(table, t->matrix, &p->memory);
}

size_t part_bytes(const model_weights *w, const kernel_table *t, const weight_part *p)
{
    weight_part measured = *p;
    measured.memory = (region){0};
    lay_out(w, t, &measured);
    return measured.memory.used;
}

status part_reserve(model_weights *w, kernel_table *t, weight_part *p, diag *err)
{
    p->memory = (region){.size = part_bytes(w, t, p)};
    TRY(t->device->ops->alloc(t->device, p->memory.size, "the weights", (void **)&p->memory.base,
                              err));
    lay_out(w, t, p);
    return OK;
}

void part_release(device *d, weight_part *p)
{
    d->ops->release(d, p->memory.base, p->memory.size);
    *p = (weight_part){0};
}

/* Widens n of a piece's values, which lie `step` apart from `first`, into `to` on the device. */
static void upload_values(device *d, const weight_piece *piece, size_t first, size_t step, size_t n,
                          float *to)
{
    const tensor *t = piece->tensor;
    float *values = mem_new(n, sizeof *values);
    for (size_t i = 0; i < n; i++) {
        float stored = dtype_load(t->format.type, piece->rows.values, first + i * step);
        values[i] = t->plus_one ? 1.0f + stored : stored;
    }
    d->ops->upload(d, to, values, n * sizeof *values);
    free(values);
}

typedef struct {
    kernel_table *table;
    const weight_part *part;
} filling;

static matrix member_for(const weight_part *p, const tensor *t)
{
    if (p->experts[0].count)
        return matrix_member(&p->experts[!t->matrix->gated], t->member - p->first_expert);
    return matrix_member(t->matrix, t->member);
}

static status take_piece(void *context, const weight_piece *piece, diag *err)
{
    (void)err;
    const filling *f = context;
    device *d = f->table->device;
    const tensor *t = piece->tensor;
    size_t n = (size_t)t->columns;
    if (t->kind == TENSOR_MATRIX) {
        matrix into = member_for(f->part, t);
        formats_pack(f->table, piece, &into);
    } else if (t->rows == 1) {
        upload_values(d, piece, 0, 1, n,
                      t->array ? *t->array
                               : member_for(f->part, t).bias + (size_t)t->part * n + t->first);
    } else {
        for (size_t column = 0; column < n; column++)
            upload_values(d, piece, column, n, (size_t)piece->n_rows,
                          *t->array + column * (size_t)t->rows + piece->first_row);
    }
    return OK;
}

void part_take(kernel_table *t, const weight_part *p, const weight_piece *piece)
{
    take_piece(&(filling){t, p}, piece, NULL);
}

status part_fill(const model_weights *w, kernel_table *t, const weight_source *source,
                 const weight_part *p, diag *err)
{
    filling f = {t, p};
    for (const tensor_range *r = p->ranges; r < p->ranges + COUNT_OF(p->ranges) && r->n; r++)
        TRY(source->stream_some(source->self, &w->list, r->first, r->n, take_piece, &f, err));
    return device_finish(t->device, err);
}
