#include "engine/model/module.h"

#include <math.h>

#include "engine/model/module_reading.h"

static shard_tensor *take(reading *r, const char *ending)
{
    shard_tensor *t = shards_find(r->set, r->stem, ending);
    if (t)
        r->taken[r->n_taken++] = t;
    return t;
}

static const char *ending_of(const reading *r, const shard_tensor *t)
{
    return t->stored->name + strlen(r->stem) + 1;
}

/* ---- Types and shapes ---- */

static tensor_shape shape_1d(int64_t n)
{
    return (tensor_shape){1, {(uint64_t)n}};
}

static status check_words(const shards *set, const shard_tensor *t, tensor_shape wanted, diag *err)
{
    if (!has_type(t, "I32"))
        return wrong_type(set, t, "I32", err);
    if (!shape_equal(t->stored->shape, wanted))
        return wrong_shape(set, t, wanted, err);
    return check_bytes(set, t, sizeof(int32_t), err);
}

/* Whether it is the grid `wanted`, however its tool writes the sides of length 1. */
static bool is_grid(const shard_tensor *t, tensor_shape wanted)
{
    uint64_t down = wanted.at[0], across = wanted.at[1];
    tensor_shape has = t->stored->shape;
    return shape_equal(has, wanted) || shape_equal(has, (tensor_shape){4, {down, 1, across, 1}}) ||
           (across == 1 && shape_equal(has, (tensor_shape){1, {down}})) ||
           (across == 1 && down == 1 && has.rank == 0);
}

/* ---- The scheme ---- */

static bool holds_codes_of(const reading *r, const scheme *s)
{
    const shard_tensor *t = r->m->values;
    const char *ending = ending_of(r, t);
    if (s->layout == LAYOUT_GPTQ || s->layout == LAYOUT_AWQ)
        return strcmp(ending, "qweight") == 0 && has_type(t, "I32");
    if (s->layout == LAYOUT_WORDS)
        return strcmp(ending, "weight_packed") == 0 && has_type(t, "I32");
    if (s->layout == LAYOUT_PAIRS)
        return strcmp(ending, "qweight") != 0 && has_type(t, "U8");
    return strcmp(ending, "weight") == 0 && has_type(t, s->codes == CODES_INT8 ? "I8" : "F8_E4M3");
}

static tensor_shape shape_of_codes(const module *m, const scheme *s)
{
    switch (s->layout) {
    case LAYOUT_BYTES:
        return shape_2d(m->rows, m->columns);
    case LAYOUT_PAIRS:
        return shape_2d(m->rows, CEIL_DIV(m->columns, 2));
    case LAYOUT_WORDS:
        return shape_2d(m->rows, words_for(m->columns, s->codes));
    case LAYOUT_GPTQ:
        return shape_2d(words_for(m->columns, s->codes), m->rows);
    default:
        return shape_2d(m->columns, words_for(m->rows, s->codes));
    }
}

static tensor_shape shape_of_scales(const module *m, const scheme *s)
{
    int32_t down = CEIL_DIV(m->rows, s->height), across = CEIL_DIV(m->columns, s->width);
    return s->layout == LAYOUT_GPTQ || s->layout == LAYOUT_AWQ ? shape_2d(across, down)
                                                               : shape_2d(down, across);
}

/* Finds the one reading that the shapes of the codes and scales allow. It needs what all the
 * schemes that give that reading need. */
static status choose_scheme(const reading *r, const char *scales_name, scheme *out, diag *err)
{
    const module *m = r->m;
    const scheme *by_type = NULL;
    tensor_shape scales = {0};
    bool found = false;
    for (size_t i = 0; i < r->q->n; i++) {
        scheme s = r->q->at[i];
        s.height = MIN(s.height, m->rows);
        s.width = MIN(s.width, m->columns);
        if (!holds_codes_of(r, &s))
            continue;
        by_type = by_type ? by_type : &r->q->at[i];
        if (!shape_equal(m->values->stored->shape, shape_of_codes(m, &s)))
            continue;
        scales = scales.rank ? scales : shape_of_scales(m, &s);
        if (!m->scales || !is_grid(m->scales, shape_of_scales(m, &s)))
            continue;
        if (found && (s.codes != out->codes || s.height != out->height || s.width != out->width))
            return shards_blame(r->set, m->scales, err,
                                "fits two schemes of " FILE_CONFIG " that read it differently");
        s.needs_zeros &= !found || out->needs_zeros;
        s.needs_map &= !found || out->needs_map;
        *out = s;
        found = true;
    }
    if (found)
        return OK;
    if (!by_type)
        return shards_blame(r->set, m->values, err,
                            "has the type %s, which is neither BF16, F16 or F32 weights nor the "
                            "codes of a scheme in " FILE_CONFIG,
                            m->values->stored->type_name);
    if (!scales.rank)
        return wrong_shape(r->set, m->values, shape_of_codes(m, by_type), err);
    if (!m->scales)
        return shards_missing(r->set, r->stem, scales_name, err);
    return wrong_shape(r->set, m->scales, scales, err);
}

/* ---- Companions ---- */

static status read_now(const reading *r, shard_tensor *t, void **out, diag *err)
{
    t->watched = true;
    return shards_read_aside(r->set, t, out, err);
}

static status read_factor(reading *r, diag *err)
{
    module *m = r->m;
    shard_tensor *divisor = take(r, "weight_global_scale");
    shard_tensor *t = divisor ? divisor : take(r, "weight_scale_2");
    if (!t)
        return shards_missing(r->set, r->stem,
                              strcmp(ending_of(r, m->values), "weight") == 0
                                  ? "weight_scale_2"
                                  : "weight_global_scale",
                              err);
    if (!t->stored->readable)
        return wrong_type(r->set, t, "BF16, F16 or F32", err);
    if (!is_grid(t, shape_2d(1, 1)))
        return wrong_shape(r->set, t, shape_1d(1), err);
    void *bytes;
    status s = read_now(r, t, &bytes, err);
    m->factor = s == OK ? dtype_load(t->stored->type, bytes, 0) : 0;
    m->format.scales = divisor ? SCALES_E4M3_OVER : SCALES_E4M3_TIMES;
    free(bytes);
    if (s == OK && (!isfinite(m->factor) || (divisor && m->factor == 0)))
        return shards_blame(r->set, t, err, "is %g, which no scale can be %s by", (double)m->factor,
                            divisor ? "divided" : "multiplied");
    return s;
}

status module_describe_scales(reading *r, diag *err)
{
    module *m = r->m;
    weight_format *f = &m->format;
    const stored_tensor *t = m->scales->stored;
    bool powers = has_type(m->scales, "U8") || has_type(m->scales, "F8_E8M0");
    if (f->codes == CODES_E2M1 && has_type(m->scales, "F8_E4M3"))
        TRY(read_factor(r, err));
    else if (f->codes == CODES_E2M1 && (!powers || (f->group == GROUP_UNIT && f->groups > 1)))
        return wrong_type(r->set, m->scales, "F8_E4M3, or U8 for MXFP4's groups of 32", err);
    else if (powers && !codes_are_integers(f->codes))
        f->scales = SCALES_E8M0;
    else if (t->readable)
        f->scales = (scale_type)t->type;
    else
        return wrong_type(r->set, m->scales, "BF16, F16 or F32", err);
    m->scales->watched = true;
    return check_bytes(r->set, m->scales, scale_size(f->scales), err);
}

/* Old tools write zeros for floats too. */
static status check_float_zeros(const reading *r, shard_tensor *t, tensor_shape grid, diag *err)
{
    if (!has_type(t, "F8_E4M3"))
        return wrong_type(r->set, t, "F8_E4M3", err);
    if (!is_grid(t, grid))
        return wrong_shape(r->set, t, grid, err);
    TRY(check_bytes(r->set, t, 1, err));
    void *bytes;
    status s = read_now(r, t, &bytes, err);
    for (size_t i = 0; s == OK && i < t->stored->end - t->stored->begin; i++)
        if (((const uint8_t *)bytes)[i] & 0x7f)
            s = shards_blame(r->set, t, err, "is not zero, as it must be for codes of floats");
    free(bytes);
    return s;
}

/* Gives the unused end of each row of GPTQ's qzeros the value of the first zero. */
static void pad_with_first_zero(const module *m, uint32_t *words)
{
    int bits = code_bits(m->format.codes), used = m->rows % (32 / bits) * bits;
    uint32_t field = (1u << bits) - 1, repeated = (words[0] & field) * (UINT32_MAX / field);
    for (int32_t group = 1; used && group <= m->format.groups; group++) {
        uint32_t *last = &words[group * words_for(m->rows, m->format.codes) - 1];
        *last = (*last & ((1u << used) - 1)) | repeated << used;
    }
}

/* A symmetric matrix has one zero throughout, which the kernels then need not read. Some that say
 * they are symmetric store it whole, although their format takes 1 off. */
static status drop_equal_zeros(const reading *r, bool symmetric, diag *err)
{
    module *m = r->m;
    size_t n = m->zeros->stored->end - m->zeros->stored->begin;
    int bits = code_bits(m->format.codes);
    bool is_signed = m->zero_layout == ZEROS_BYTES;
    uint8_t middle = is_signed ? 0 : (uint8_t)((1 << (bits - 1)) - m->zero_offset);
    void *read;
    status s = read_now(r, m->zeros, &read, err);
    if (s == OK && m->layout == LAYOUT_GPTQ)
        pad_with_first_zero(m, read);
    const uint8_t *bytes = read;
    int twice = bits == 4 ? 0x11 : 1, whole = twice << (bits - 1);
    if (s == OK && (bytes[0] == middle * twice || (symmetric && bytes[0] == whole)) &&
        memcmp(bytes, bytes + 1, n - 1) == 0) {
        m->format.zero = 1 << (bits - 1);
        m->format.zeros = false;
        m->zeros = NULL;
    }
    free(read);
    return s;
}

static status describe_zeros(reading *r, const scheme *s, diag *err)
{
    module *m = r->m;
    weight_format *f = &m->format;
    const char *name = module_is_transposed(m) ? "qzeros" : "weight_zero_point";
    shard_tensor *t = take(r, name);
    tensor_shape grid = shape_of_scales(m, s);
    if (!t && s->needs_zeros)
        return shards_missing(r->set, r->stem, name, err);
    if (!codes_are_integers(f->codes))
        return t ? check_float_zeros(r, t, grid, err) : OK;
    m->zero_offset = s->zero_offset;
    f->zero = t ? 0 : 1 << (code_bits(f->codes) - 1);
    if (!t)
        return OK;
    if (module_is_transposed(m)) {
        m->zero_layout = ZEROS_ACROSS;
        TRY(check_words(r->set, t, shape_2d(f->groups, words_for(m->rows, f->codes)), err));
    } else if (m->layout == LAYOUT_WORDS && m->height == 1 && !has_type(t, "I8")) {
        m->zero_layout = ZEROS_DOWN;
        TRY(check_words(r->set, t, shape_2d(words_for(m->rows, f->codes), f->groups), err));
    } else {
        m->zero_layout = ZEROS_BYTES;
        if (!has_type(t, "I8"))
            return wrong_type(r->set, t, "I8", err);
        if (!is_grid(t, grid))
            return wrong_shape(r->set, t, grid, err);
        TRY(check_bytes(r->set, t, 1, err));
    }
    m->zeros = t;
    f->zeros = true;
    return drop_equal_zeros(r, s->symmetric, err);
}

static status read_map(reading *r, const scheme *s, diag *err)
{
    module *m = r->m;
    weight_format *f = &m->format;
    const char *name = module_is_transposed(m) ? "g_idx" : "weight_g_idx";
    shard_tensor *t = m->layout == LAYOUT_AWQ ? NULL : take(r, name);
    if (!t)
        return s->needs_map && f->groups > 1 ? shards_missing(r->set, r->stem, name, err) : OK;
    TRY(check_words(r->set, t, shape_1d(m->columns), err));
    void *bytes;
    status read = read_now(r, t, &bytes, err);
    m->group_of = bytes;
    TRY(read);
    bool in_order = true;
    for (int32_t k = 0; k < m->columns; k++) {
        if (m->group_of[k] < 0 || m->group_of[k] >= f->groups)
            return shards_blame(r->set, t, err, "gives input %d the group %d, but there are %d", k,
                                m->group_of[k], f->groups);
        in_order &= m->group_of[k] == k / f->group;
    }
    if (in_order)
        module_free(m);
    else
        f->group = 0;
    return OK;
}

static status check_stated_shape(reading *r, diag *err)
{
    shard_tensor *t = take(r, "weight_shape");
    if (!t)
        return OK;
    bool wide = has_type(t, "I64");
    if (!wide && !has_type(t, "I32"))
        return wrong_type(r->set, t, "I64 or I32", err);
    if (!shape_equal(t->stored->shape, shape_1d(2)))
        return wrong_shape(r->set, t, shape_1d(2), err);
    TRY(check_bytes(r->set, t, wide ? sizeof(int64_t) : sizeof(int32_t), err));
    int64_t sides[2] = {0};
    void *bytes;
    status s = read_now(r, t, &bytes, err);
    for (size_t i = 0; s == OK && i < COUNT_OF(sides); i++)
        sides[i] = wide ? ((const int64_t *)bytes)[i] : ((const int32_t *)bytes)[i];
    free(bytes);
    if (s == OK && (sides[0] != r->m->rows || sides[1] != r->m->columns))
        return shards_blame(r->set, t, err,
                            "says [%" PRId64 ", %" PRId64 "], but " FILE_CONFIG " implies [%d, %d]",
                            sides[0], sides[1], r->m->rows, r->m->columns);
    return s;
}

/* ---- What else lies there ---- */

/* The bias is a tensor of its own, and the rest are for activations and the KV cache. */
static bool leaves_weights_alone(const char *ending)
{
    static const char *const endings[] = {"bias",
                                          "input_scale",
                                          "input_zero_point",
                                          "input_global_scale",
                                          "output_scale",
                                          "output_zero_point",
                                          "output_global_scale",
                                          "input_scale_ub",
                                          "act_scale",
                                          "activation_scale",
                                          "kv_scale",
                                          "q_scale",
                                          "k_scale",
                                          "v_scale",
                                          "k_bias",
                                          "v_bias"};
    return is_among(ending, endings, COUNT_OF(endings));
}

static bool is_of_a_quantiser(const char *ending)
{
    static const char *const endings[] = {"qweight", "qzeros", "scales",  "scale",
                                          "g_idx",   "biases", "bitmask", "pre_quant_scale"};
    return is_among(ending, endings, COUNT_OF(endings)) ||
           span_starts_with(span_of(ending), span_of("weight"));
}

/* A tensor of the module that was not taken, and may change its weights; or NULL. Unless it is
 * `strict`, only the names that quantisers use count. */
static const shard_tensor *find_stranger(const reading *r, bool strict)
{
    char *prefix = str_format("%s.", r->stem);
    const shard_tensor *found = NULL;
    for (size_t i = shards_place(r->set, prefix); !found && i < r->set->by_name.n; i++) {
        const shard_tensor *t = r->set->by_name.at[i];
        if (!span_starts_with(span_of(t->stored->name), span_of(prefix)))
            break;
        bool known = t == r->m->values;
        for (size_t k = 0; k < r->n_taken; k++)
            known |= t == r->taken[k];
        const char *ending = ending_of(r, t);
        if (!known && (strict ? !leaves_weights_alone(ending) : is_of_a_quantiser(ending)))
            found = t;
    }
    free(prefix);
    return found;
}

/* ---- Modules ---- */

shard_tensor *module_values(const shards *set, const char *stem)
{
    static const char *const endings[] = {"weight", "weight_packed", "qweight"};
    shard_tensor *t = NULL;
    for (size_t i = 0; !t && i < COUNT_OF(endings); i++)
        t = shards_find(set, stem, endings[i]);
    return t;
}

static bool holds_plain_values(const reading *r)
{
    return r->m->values->stored->readable && strcmp(ending_of(r, r->m->values), "weight") == 0;
}

bool module_is_plain(const shards *set, const char *stem)
{
    reading r = {set, .stem = stem, .m = &(module){.values = module_values(set, stem)}};
    return r.m->values && holds_plain_values(&r) && !find_stranger(&r, false);
}

status module_describe_plain(const shards *set, shard_tensor *t, int32_t rows, int32_t columns,
                             tensor_shape wanted, module *out, diag *err)
{
    *out = (module){rows, columns, {.type = t->stored->type}, .values = t};
    if (!t->stored->readable)
        return wrong_type(set, t, "BF16, F16 or F32", err);
    return shape_equal(t->stored->shape, wanted) ? OK : wrong_shape(set, t, wanted, err);
}

status module_of_plain(const shards *set, shard_tensor *t, int32_t rows, int32_t columns,
                       module *out, diag *err)
{
    tensor_shape wanted = rows ? shape_2d(rows, columns) : shape_1d(columns);
    return module_describe_plain(set, t, rows, columns, wanted, out, err);
}

status module_of_taps(const shards *set, shard_tensor *t, int32_t rows, int32_t columns,
                      module *out, diag *err)
{
    return module_describe_plain(set, t, rows, columns, shape_3d(rows, 1, columns), out, err);
}

static status describe_codes(reading *r, diag *err)
{
    module *m = r->m;
    const char *scales =
        strcmp(ending_of(r, m->values), "qweight") == 0 ? "scales" : "weight_scale";
    if (!(m->scales = take(r, scales)) && has_type(m->values, "F8_E4M3"))
        m->scales = take(r, "weight_scale_inv"); /* which multiplies all the same */
    scheme s = {0};
    TRY(choose_scheme(r, scales, &s, err));
    TRY(check_bytes(r->set, m->values, has_type(m->values, "I32") ? sizeof(int32_t) : 1, err));
    m->layout = s.layout;
    m->height = s.height;
    m->format = (weight_format){s.codes, .group = s.width, .groups = CEIL_DIV(m->columns, s.width)};
    TRY(module_describe_scales(r, err));
    TRY(describe_zeros(r, &s, err));
    TRY(read_map(r, &s, err));
    return check_stated_shape(r, err);
}

status module_describe(const shards *set, const quantisation *q, const char *stem, int32_t rows,
                       int32_t columns, module *out, diag *err)
{
    *out = (module){rows, columns, .values = module_values(set, stem)};
    reading r = {set, q, stem, .m = out};
    if (!rows || holds_plain_values(&r))
        TRY(module_of_plain(set, out->values, rows, columns, out, err));
    else
        TRY(describe_codes(&r, err));
    bool quantised = q->declared || out->format.codes;
    const shard_tensor *stranger = find_stranger(&r, quantised);
    return stranger && (quantised || !q->as_recorded) ? stranger_beside(&r, stranger, err) : OK;
}

void module_free(module *m)
{
    free(m->group_of);
    m->group_of = NULL;
}
