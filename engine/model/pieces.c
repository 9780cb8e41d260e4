#include "engine/model/pieces.h"

/* A buffer holds a piece's values, then its scales, then its zeros. */
typedef struct {
    size_t rows, scales, zeros, end;
} buffer_layout;

static buffer_layout layout_of(const tensor *use)
{
    const weight_format *f = &use->format;
    size_t values = value_row_bytes(f, use->columns);
    size_t scales = (size_t)f->groups * scale_size(f->scales), zeros = f->zeros ? f->groups : 0;
    size_t rows =
        MAX(PIECE_BYTES / (WEIGHT_PIECE_ROWS * (values + scales + zeros)), 1) * WEIGHT_PIECE_ROWS;
    return (buffer_layout){rows, rows * values, rows * (values + scales),
                           rows * (values + scales + zeros)};
}

int32_t piece_rows(const tensor *use)
{
    return (int32_t)layout_of(use).rows;
}

size_t pieces_buffer_bytes(const shards *set, const tensor_uses *uses)
{
    size_t bytes = PIECE_BYTES;
    for (const tensor_uses *u = uses; u < uses + set->by_name.n; u++)
        for (size_t k = 0; k < u->n; k++)
            bytes = MAX(bytes, layout_of(&u->at[k]).end);
    return bytes;
}

size_t pieces_transposed_bytes(const module *m)
{
    return (size_t)m->rows * value_row_bytes(&m->format, m->columns);
}

size_t pieces_strip_bytes(const module *m)
{
    return MIN(unpack_strip_rows(m), m->values->stored->shape.at[0]) * unpack_stored_row_bytes(m);
}

status pieces_transpose(const piece_source *from, void *strip, diag *err)
{
    const module *m = from->module;
    size_t step = unpack_strip_rows(m), row_bytes = unpack_stored_row_bytes(m);
    size_t n_stored = m->values->stored->shape.at[0];
    for (size_t first = 0; first < n_stored; first += step) {
        size_t n = MIN(step, n_stored - first);
        TRY(from->read(from->self, first * row_bytes, strip, n * row_bytes, err));
        unpack_strip(m, strip, first, n, (void *)from->transposed);
    }
    return OK;
}

/* A vector's values count as rows. */
static size_t stored_row_bytes(const module *m)
{
    return m->rows ? unpack_stored_row_bytes(m) : dtype_size(m->format.type);
}

size_t pieces_slab_bytes(const module *m)
{
    return module_is_transposed(m) ? 0 : (size_t)m->order.slab * stored_row_bytes(m);
}

/* Takes n rows out of a slab that lies by columns. They start at its row `first`. */
static void turn_rows(const module *m, const void *slab, size_t first, size_t n, void *out)
{
    size_t columns = (size_t)m->columns, step = (size_t)1 << m->order.alternate;
    bool wide = m->format.type == DTYPE_F32;
    for (size_t k = 0, at = first; k < columns; k++, at += (size_t)m->order.slab)
        for (size_t i = 0; i < n; i++)
            if (wide)
                ((uint32_t *)out)[i * columns + k] = ((const uint32_t *)slab)[at + i * step];
            else
                ((uint16_t *)out)[i * columns + k] = ((const uint16_t *)slab)[at + i * step];
}

static status read_rows(piece_source *from, size_t first, size_t n, char *out, diag *err)
{
    const module *m = from->module;
    size_t bytes = stored_row_bytes(m), slab = (size_t)m->order.slab;
    if (!slab)
        return from->read(from->self, first * bytes, out, n * bytes, err);
    size_t start = first - first % slab;
    if (from->slab_end != start + slab)
        TRY(from->read(from->self, start * bytes, from->slab, slab * bytes, err));
    from->slab_end = start + slab;
    if (m->by_columns)
        turn_rows(m, from->slab, module_stored_row(m, first) - start, n, out);
    else
        for (size_t i = 0; i < n; i++)
            memcpy(out + i * bytes, from->slab + (module_stored_row(m, first + i) - start) * bytes,
                   bytes);
    return OK;
}

status piece_fill(piece_source *from, size_t first, char *buffer, weight_piece *p, diag *err)
{
    const module *m = from->module;
    size_t n = (size_t)p->n_rows, row_bytes = value_row_bytes(&m->format, p->tensor->columns);
    p->rows.values = buffer;
    if (!m->format.codes)
        return read_rows(from, first, m->rows ? n : (size_t)p->tensor->columns, buffer, err);
    if (module_is_transposed(m)) {
        memcpy(buffer, from->transposed + first * row_bytes, n * row_bytes);
    } else {
        TRY(read_rows(from, first, n, buffer, err));
        TRY(unpack_rows(from->set, m, buffer, n, err));
    }
    buffer_layout at = layout_of(p->tensor);
    uint8_t *zeros = m->zeros ? (uint8_t *)buffer + at.zeros : NULL;
    companions_unpack(&from->companions, m, first, n, buffer + at.scales, zeros);
    p->rows = (weight_rows){buffer, buffer + at.scales, zeros, m->factor, m->group_of};
    return OK;
}
