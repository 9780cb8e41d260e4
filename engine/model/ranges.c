#include "engine/model/ranges.h"

#include <assert.h>

typedef enum {
    FOR_PIECE,
    FOR_SCALES,
    FOR_ZEROS,
    FOR_STRIP,
    FOR_TRANSPOSED,
    FOR_SLAB,
    N_BUFFERS
} purpose;

typedef struct {
    const module *module;
    size_t first; /* as piece_stride counts */
} tensor_place;

struct ranges {
    seals *sealed;
    tensor_place *places; /* for each tensor of the list */
    size_t n;
    char *buffers[N_BUFFERS];
    piece_source from; /* the module that is being read */
    seal_window values, scales, zeros;
};

static void raise_to(size_t *most, size_t n)
{
    *most = MAX(*most, n);
}

/* The companions of one piece are never larger, as they are stored, than the whole piece is. */
static void size_buffers(const shards *set, const tensor_uses *uses, size_t sizes[N_BUFFERS])
{
    sizes[FOR_PIECE] = pieces_buffer_bytes(set, uses);
    for (const tensor_uses *u = uses; u < uses + set->by_name.n; u++) {
        const module *m = &u->module;
        if (u->n)
            raise_to(&sizes[FOR_SLAB], pieces_slab_bytes(m));
        if (!u->n || !m->format.codes)
            continue;
        companions all;
        companions_locate(&all, m, 0, (size_t)m->rows);
        size_t most = module_is_transposed(m) ? SIZE_MAX : sizes[FOR_PIECE];
        raise_to(&sizes[FOR_SCALES], MIN(all.of_scales.n, most));
        raise_to(&sizes[FOR_ZEROS], MIN(all.of_zeros.n, most));
        if (module_is_transposed(m)) {
            raise_to(&sizes[FOR_STRIP], pieces_strip_bytes(m));
            raise_to(&sizes[FOR_TRANSPOSED], pieces_transposed_bytes(m));
        }
    }
}

size_t ranges_bytes(const shards *set, const tensor_uses *uses, const tensor_list *wanted)
{
    size_t sizes[N_BUFFERS] = {0}, sum = sizeof(ranges) + wanted->tensors.n * sizeof(tensor_place);
    size_buffers(set, uses, sizes);
    for (purpose p = 0; p < N_BUFFERS; p++)
        sum += sizes[p];
    return sum;
}

static status read_values(void *self, uint64_t offset, void *out, size_t n, diag *err)
{
    ranges *r = self;
    return seals_read(r->sealed, &r->values, r->from.module->values, offset, out, n, err);
}

status ranges_new(const shards *set, seals *sealed, const tensor_uses *uses,
                  const tensor_list *wanted, ranges **out, diag *err)
{
    ranges *r = *out = mem_new(1, sizeof *r);
    r->sealed = sealed;
    r->n = wanted->tensors.n;
    r->places = mem_new(r->n, sizeof *r->places);
    for (const tensor_uses *u = uses; u < uses + set->by_name.n; u++) {
        for (size_t k = 0, first = 0; k < u->n; first += piece_stride(&u->module, &u->at[k++])) {
            size_t i = (size_t)(u->at + k - wanted->tensors.at);
            assert(i < r->n);
            r->places[i] = (tensor_place){&u->module, first};
        }
    }
    size_t sizes[N_BUFFERS] = {0};
    size_buffers(set, uses, sizes);
    for (purpose p = 0; p < N_BUFFERS; p++)
        if (sizes[p] && !(r->buffers[p] = malloc(sizes[p])))
            return diag_set(err, ERR_UNAVAILABLE, "there is no memory to read %s",
                            set->folder.path);
    r->from = (piece_source){set,
                             .self = r,
                             .read = read_values,
                             .companions = {r->buffers[FOR_SCALES], .zeros = r->buffers[FOR_ZEROS]},
                             .transposed = r->buffers[FOR_TRANSPOSED],
                             .slab = r->buffers[FOR_SLAB]};
    return OK;
}

void ranges_free(ranges *r)
{
    if (!r)
        return;
    for (purpose p = 0; p < N_BUFFERS; p++)
        free(r->buffers[p]);
    free(r->places);
    free(r);
}

static status read_companions(ranges *r, size_t first, size_t n, diag *err)
{
    const module *m = r->from.module;
    companions *c = &r->from.companions;
    companions_locate(c, m, first, n);
    TRY(seals_read(r->sealed, &r->scales, m->scales, c->of_scales.offset, c->scales, c->of_scales.n,
                   err));
    if (m->zeros)
        TRY(seals_read(r->sealed, &r->zeros, m->zeros, c->of_zeros.offset, c->zeros, c->of_zeros.n,
                       err));
    return companions_check(r->from.set, m, c, err);
}

/* Each stored row of a transposed module has a part of every row of codes, so it is read whole. */
static status enter_module(ranges *r, const module *m, diag *err)
{
    r->from.module = m;
    r->from.slab_end = 0;
    if (!module_is_transposed(m))
        return OK;
    TRY(read_companions(r, 0, (size_t)m->rows, err));
    return pieces_transpose(&r->from, r->buffers[FOR_STRIP], err);
}

static status stream_tensor(ranges *r, const tensor *t, size_t first, weight_sink *sink,
                            void *context, diag *err)
{
    const module *m = r->from.module;
    int32_t step = piece_rows(t);
    for (int32_t row = 0; row < t->rows; row += step) {
        weight_piece piece = {t, row, .n_rows = MIN(step, t->rows - row)};
        if (m->format.codes && !module_is_transposed(m))
            TRY(read_companions(r, first + (size_t)row, (size_t)piece.n_rows, err));
        TRY(piece_fill(&r->from, first + (size_t)row, r->buffers[FOR_PIECE], &piece, err));
        TRY(sink(context, &piece, err));
    }
    return OK;
}

status ranges_stream(ranges *r, const tensor_list *wanted, size_t first, size_t n,
                     weight_sink *sink, void *context, diag *err)
{
    assert(wanted->tensors.n == r->n && first + n <= r->n);
    for (size_t i = first; i < first + n; i++) {
        const tensor_place *place = &r->places[i];
        if (i == first || place->module != r->from.module)
            TRY(enter_module(r, place->module, err));
        TRY(stream_tensor(r, &wanted->tensors.at[i], place->first, sink, context, err));
    }
    return OK;
}
