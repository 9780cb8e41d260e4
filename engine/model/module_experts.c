/* Modules that hold all of a layer's experts in one tensor. */
#include "engine/model/module_reading.h"

/* Their companions are named by an ending with no dot. */
static status find_scales(const reading *r, const char *ending, diag *err)
{
    char *name = str_format("%s%s", r->stem, ending);
    r->m->scales = shards_find(r->set, name, NULL);
    status s = r->m->scales ? OK : shards_missing(r->set, name, NULL, err);
    free(name);
    return s;
}

/* Of the tensors that start with the stem, only the values, the scales and those with one of the n
 * `idle` endings are understood. */
static status refuse_strangers(const reading *r, const char *const *idle, size_t n, diag *err)
{
    const shards *set = r->set;
    for (size_t i = shards_place(set, r->stem); i < set->by_name.n; i++) {
        const shard_tensor *t = set->by_name.at[i];
        if (!span_starts_with(span_of(t->stored->name), span_of(r->stem)))
            break;
        if (t != r->m->values && t != r->m->scales &&
            !is_among(t->stored->name + strlen(r->stem), idle, n))
            return stranger_beside(r, t, err);
    }
    return OK;
}

/* ---- Fused experts ---- */

static const char *const of_activations[] = {"_activation_scale", "_input_scale"};

static bool can_be_fused(const module *m, const scheme *s, int32_t members)
{
    if (m->layout != LAYOUT_WORDS)
        return s->codes == CODES_E4M3;
    return s->layout == LAYOUT_WORDS && s->height == 1 && !s->needs_zeros && !s->needs_map &&
           shape_equal(m->values->stored->shape,
                       shape_3d(members, m->rows / members, words_for(m->columns, s->codes)));
}

/* No block of scales may cross from one part to the next, so the whole is one matrix. */
static status describe_fused_codes(reading *r, int32_t members, int32_t part_rows, diag *err)
{
    module *m = r->m;
    tensor_shape wanted = {0};
    bool packed = m->layout == LAYOUT_WORDS;
    TRY(find_scales(r, packed ? "_scale" : "_scale_inv", err));
    TRY(refuse_strangers(r, of_activations, COUNT_OF(of_activations), err));
    TRY(check_bytes(r->set, m->values, packed ? sizeof(int32_t) : 1, err));
    for (const scheme *s = r->q->at; s < r->q->at + r->q->n; s++) {
        int32_t height = s->height == WHOLE ? part_rows : s->height;
        int32_t width = MIN(s->width, m->columns), groups = CEIL_DIV(m->columns, width);
        if (!can_be_fused(m, s, members) || part_rows % height)
            continue;
        wanted = shape_3d(members, m->rows / members / height, groups);
        if (!shape_equal(m->scales->stored->shape, wanted))
            continue;
        if (m->height &&
            (m->height != height || m->format.group != width || m->format.codes != s->codes))
            return shards_blame(r->set, m->scales, err,
                                "fits two schemes of " FILE_CONFIG " that read it differently");
        m->height = height;
        m->format = (weight_format){s->codes, .group = width, .groups = groups};
        m->format.zero = packed ? 1 << (code_bits(s->codes) - 1) : 0;
    }
    if (m->height)
        return module_describe_scales(r, err);
    if (wanted.rank)
        return wrong_shape(r->set, m->scales, wanted, err);
    if (packed)
        return shards_blame(r->set, m->values, err,
                            "is not supported: " FILE_CONFIG
                            " has no scheme of symmetric integers, "
                            "in groups along a row, that gives the shape %s",
                            shape_describe(m->values->stored->shape).text);
    return shards_blame(r->set, m->values, err,
                        "is not supported: " FILE_CONFIG
                        " has no scheme of FP8 whose blocks divide an expert's %d rows",
                        part_rows);
}

status module_of_fused(const shards *set, const quantisation *q, const char *stem, shard_tensor *t,
                       int32_t members, int32_t part_rows, int32_t rows, int32_t columns,
                       module *out, diag *err)
{
    *out = (module){rows, columns, {.type = t->stored->type}, t, .layout = LAYOUT_BYTES};
    reading r = {set, q, stem, .m = out};
    if (strcmp(t->stored->name, stem) != 0) {
        out->layout = LAYOUT_WORDS;
        return has_type(t, "I32") ? describe_fused_codes(&r, members, part_rows, err)
                                  : wrong_type(set, t, "I32 where experts are fused", err);
    }
    if (!t->stored->readable && !has_type(t, "F8_E4M3"))
        return wrong_type(set, t, "BF16, F16, F32 or F8_E4M3 where experts are fused", err);
    tensor_shape has = t->stored->shape, wanted = shape_3d(members, rows / members, columns);
    /* gate_up and down are never both square, so one of them shows a transposed pair. */
    if (!shape_equal(has, wanted) && shape_equal(has, shape_3d(members, columns, rows / members)))
        return shards_blame(set, t, err,
                            "is transposed, which is not supported: it has the shape %s, not %s",
                            shape_describe(has).text, shape_describe(wanted).text);
    if (!shape_equal(has, wanted))
        return wrong_shape(set, t, wanted, err);
    return t->stored->readable ? refuse_strangers(&r, of_activations, COUNT_OF(of_activations), err)
                               : describe_fused_codes(&r, members, part_rows, err);
}

/* ---- Woven experts ---- */

static status check_woven_bytes(const shards *set, const shard_tensor *t, tensor_shape wanted,
                                diag *err)
{
    if (!has_type(t, "U8"))
        return wrong_type(set, t, "U8", err);
    if (!shape_equal(t->stored->shape, wanted))
        return wrong_shape(set, t, wanted, err);
    return check_bytes(set, t, 1, err);
}

static status describe_blocks(reading *r, int32_t members, diag *err)
{
    module *m = r->m;
    bool declared = false;
    for (const scheme *s = r->q->at; s < r->q->at + r->q->n; s++)
        declared |= s->codes == CODES_E2M1 && s->width == MX_GROUP;
    if (!declared || m->columns % MX_GROUP)
        return shards_blame(r->set, m->values, err,
                            "needs the quant_method mxfp4 in " FILE_CONFIG
                            ", and rows of whole groups of %d",
                            MX_GROUP);
    m->layout = LAYOUT_PAIRS;
    m->height = 1;
    m->format = (weight_format){CODES_E2M1, .group = MX_GROUP, .groups = m->columns / MX_GROUP};
    tensor_shape grid = shape_3d(members, m->rows / members, m->format.groups), codes = grid;
    codes.at[codes.rank++] = MX_GROUP / 2;
    TRY(check_woven_bytes(r->set, m->values, codes, err));
    TRY(find_scales(r, "_scales", err));
    TRY(check_woven_bytes(r->set, m->scales, grid, err));
    return module_describe_scales(r, err);
}

status module_of_woven(const shards *set, const quantisation *q, const char *stem, shard_tensor *t,
                       int32_t members, int32_t rows, int32_t columns, module *out, diag *err)
{
    if (!rows)
        return module_describe_plain(set, t, 0, columns, shape_2d(members, columns / members), out,
                                     err);
    *out = (module){rows, columns, .values = t};
    reading r = {set, q, stem, .m = out};
    if (strcmp(t->stored->name, stem) == 0)
        TRY(module_describe_plain(set, t, rows, columns, shape_3d(members, columns, rows / members),
                                  out, err));
    else
        TRY(describe_blocks(&r, members, err));
    out->by_columns = !out->format.codes;
    return refuse_strangers(&r, (const char *[]){"_bias"}, 1, err);
}
