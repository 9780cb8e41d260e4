#include "engine/model/weight_files.h"

#include "engine/model/ranges.h"
#include "engine/model/stored_names.h"
#include "engine/model/stream.h"

struct weight_files {
    shards shards;
    stored_naming naming;
    quantisation schemes;
    tensor_uses *uses; /* for each stored tensor, by its number */
    seals *seals;      /* these two, once it has settled */
    ranges *ranges;
};

status weight_files_open(const model_folder *folder, const model_family *names, bool pools,
                         const quantisation *schemes, weight_files **out, diag *err)
{
    weight_files *set = *out = mem_new(1, sizeof *set);
    set->schemes = *schemes;
    TRY(shards_open(folder, &set->shards, err));
    set->naming = stored_naming_of(&set->shards, names, pools);
    set->uses = mem_new(set->shards.by_name.n, sizeof *set->uses);
    return OK;
}

static void unsettle(weight_files *set)
{
    ranges_free(set->ranges);
    seals_free(set->seals);
    set->ranges = NULL;
    set->seals = NULL;
}

void weight_files_close(weight_files *set)
{
    if (!set)
        return;
    unsettle(set);
    for (size_t i = 0; set->uses && i < set->shards.by_name.n; i++)
        module_free(&set->uses[i].module);
    free(set->uses);
    shards_close(&set->shards);
    free(set);
}

static status describe_anew(const weight_files *set, const stored_place *place, const tensor *first,
                            size_t n, int32_t rows, int32_t columns, module *m, diag *err)
{
    if (place->form == STORED_FUSED) {
        int32_t members = first->matrix->count;
        if (n != (size_t)members << first->matrix->gated)
            return shards_blame(&set->shards, place->values, err,
                                "lies beside tensors of single experts");
        return module_of_fused(&set->shards, &set->schemes, place->stem, place->values, members,
                               first->rows, rows, columns, m, err);
    }
    if (place->form == STORED_WOVEN)
        return module_of_woven(&set->shards, &set->schemes, place->stem, place->values,
                               first->matrix->count, rows, columns, m, err);
    if (first->kind == TENSOR_VALUES && rows)
        return module_of_taps(&set->shards, place->values, rows, columns, m, err);
    if (first->kind == TENSOR_BIAS || place->form == STORED_ALONE)
        return module_of_plain(&set->shards, place->values, rows, columns, m, err);
    return module_describe(&set->shards, &set->schemes, place->stem, rows, columns, m, err);
}

static row_order order_of(stored_form form, const tensor *first, int32_t length)
{
    if (form == STORED_WOVEN)
        return (row_order){length / first->matrix->count, .alternate = first->matrix->gated};
    return form == STORED_AGAIN ? (row_order){length, .repeated = true} : (row_order){0};
}

/* What was found of a module is kept, so that a second description reads nothing. */
static status describe(const weight_files *set, const stored_place *place, const tensor *first,
                       size_t n, tensor_uses *uses, diag *err)
{
    module *m = &uses->module;
    bool has_rows = first->kind == TENSOR_MATRIX || first->rows > 1;
    int32_t length = 0;
    for (size_t i = 0; i < (place->form == STORED_AGAIN ? 1 : n); i++)
        length += has_rows ? first[i].rows : first[i].columns;
    int32_t rows = has_rows ? length : 0, columns = has_rows ? first->columns : length;
    row_order order = order_of(place->form, first, length);
    if (m->values && m->rows == rows && m->columns == columns && m->order.slab == order.slab)
        return OK;
    if (uses->is_pinned)
        return shards_blame(&set->shards, place->values, err, "is in use with another shape");
    module_free(m);
    status s = describe_anew(set, place, first, n, rows, columns, m, err);
    m->order = order;
    if (s == OK && module_is_transposed(m) &&
        span_starts_with(span_of(first->name), span_of("embedding")))
        s = shards_blame(&set->shards, place->values, err, "is not supported: it is an embedding");
    if (s != OK)
        m->values = NULL;
    return s;
}

static void give_formats(const tensor_uses *uses)
{
    const module *m = &uses->module;
    size_t first = 0;
    for (tensor *t = uses->at; t < uses->at + uses->n; first += piece_stride(m, t++)) {
        t->format = m->format;
        t->group_of = m->group_of;
        if (m->format.codes && !m->format.zeros)
            t->format.banded =
                m->height == m->rows || (m->height % BAND_ROWS == 0 && first % BAND_ROWS == 0);
    }
}

/* The n tensors from `first` lie in that place. */
static status fit_module(weight_files *set, const stored_place *place, tensor *first, size_t n,
                         diag *err)
{
    const shard_tensor *stored = place->values;
    tensor_uses *uses = &set->uses[stored->number];
    if (uses->n) /* only the last would get its values */
        return diag_set(err, ERR_BAD_MODEL, "two blocks ask for the tensor %s",
                        stored->stored->name);
    TRY(describe(set, place, first, n, uses, err));
    uses->at = first;
    uses->n = n;
    give_formats(uses);
    return OK;
}

status weight_files_fit(weight_files *set, tensor_list *wanted, diag *err)
{
    for (size_t i = 0; i < set->shards.by_name.n; i++)
        set->uses[i].n = 0;
    tensor *first = wanted->tensors.at, *end = first + wanted->tensors.n;
    stored_place place = {0};
    int32_t n_blocks = 0;
    for (tensor *t = first; t < end; t++) {
        stored_place next;
        n_blocks = MAX(n_blocks, t->block + 1);
        int32_t block = t->block == NO_BLOCK ? n_blocks : t->block;
        TRY(stored_place_of(&set->shards, set->naming, t, block, &next, err));
        if (t > first && next.values != place.values) {
            TRY(fit_module(set, &place, first, (size_t)(t - first), err));
            first = t;
        }
        place = next;
    }
    if (first < end)
        TRY(fit_module(set, &place, first, (size_t)(end - first), err));
    wanted->settled_bytes =
        seals_bytes(&set->shards) + ranges_bytes(&set->shards, set->uses, wanted);
    return OK;
}

char *weight_files_module(const weight_files *set, const tensor *t)
{
    stored_place place;
    diag absent; /* which fitting reports */
    stored_place_of(&set->shards, set->naming, t, t->block, &place, &absent);
    return str_copy(place.stem);
}

static stored_place place_of_end(const weight_files *set, const char *name)
{
    stored_place place;
    diag absent; /* which the place shows */
    stored_place_of(&set->shards, set->naming, &(tensor){NO_BLOCK, .name = name}, 0, &place,
                    &absent);
    return place;
}

static status read_values(const weight_files *set, const shard_tensor *t, uint64_t first, size_t n,
                          void *out, diag *err)
{
    size_t size = dtype_size(t->stored->type);
    return shards_read(&set->shards, t, first * size, out, n * size, err);
}

static bool values_differ(dtype a_type, const void *a, dtype b_type, const void *b, size_t n)
{
    if (a_type == b_type && memcmp(a, b, n * dtype_size(a_type)) == 0)
        return false;
    for (size_t i = 0; i < n; i++)
        if (dtype_load(a_type, a, i) != dtype_load(b_type, b, i))
            return true;
    return false;
}

status weight_files_head_differs(const weight_files *set, bool *out, diag *err)
{
    enum { PIECE_VALUES = 64 << 10 };
    stored_place of_head = place_of_end(set, "head"), of_embed = place_of_end(set, "embedding");
    const shard_tensor *head = of_head.values, *embed = of_embed.values;
    *out = false;
    if (!head)
        return OK;
    const stored_tensor *h = head->stored, *e = embed->stored;
    *out = !module_is_plain(&set->shards, of_head.stem) ||
           !module_is_plain(&set->shards, of_embed.stem) || !shape_equal(h->shape, e->shape);
    float *a = mem_new(PIECE_VALUES, sizeof *a), *b = mem_new(PIECE_VALUES, sizeof *b);
    status s = OK;
    uint64_t values = e->shape.at[0] * e->shape.at[1];
    for (uint64_t at = 0; s == OK && !*out && at < values; at += PIECE_VALUES) {
        size_t n = MIN(values - at, PIECE_VALUES);
        if ((s = read_values(set, head, at, n, a, err)) == OK &&
            (s = read_values(set, embed, at, n, b, err)) == OK)
            *out = values_differ(h->type, a, e->type, b, n);
    }
    free(a);
    free(b);
    return s;
}

status weight_files_stream(weight_files *set, weight_sink *sink, void *context, diag *err)
{
    TRY(stream_shards(&set->shards, set->uses, sink, context, err));
    return shards_settle(&set->shards, err);
}

static status seal(weight_files *set, const tensor_list *wanted, diag *err)
{
    TRY(seals_new(&set->shards, &set->seals, err));
    TRY(stream_to_seals(&set->shards, set->seals, err));
    TRY(shards_settle(&set->shards, err));
    return ranges_new(&set->shards, set->seals, set->uses, wanted, &set->ranges, err);
}

status weight_files_settle(weight_files *set, const tensor_list *wanted, diag *err)
{
    unsettle(set);
    status s = seal(set, wanted, err);
    if (s != OK)
        unsettle(set);
    for (size_t i = 0; i < set->shards.by_name.n; i++)
        set->uses[i].is_pinned = s == OK && set->uses[i].n;
    return s;
}

status weight_files_stream_some(weight_files *set, const tensor_list *wanted, size_t first,
                                size_t n, weight_sink *sink, void *context, diag *err)
{
    if (!set->ranges)
        return diag_set(err, ERR_UNAVAILABLE, "the digest of %s has not been taken",
                        set->shards.folder.path);
    return ranges_stream(set->ranges, wanted, first, n, sink, context, err);
}
