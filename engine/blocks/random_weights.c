#include "engine/blocks/random_weights.h"

enum { PIECE_VALUES = 1 << 21 };

/* Scales of either sign, over two octaves below `size`. A narrow one is a power of two, or near 1
 * and left to the factor. */
static void draw_scale(rng *r, scale_type type, float size, void *scales, size_t index)
{
    float unit = rng_signed(r), scale = (unit * 0.75f + (unit < 0 ? -0.25f : 0.25f)) * size;
    if (type <= SCALES_F32)
        dtype_store((dtype)type, scales, index, scale);
    else if (type == SCALES_E8M0)
        ((uint8_t *)scales)[index] = (uint8_t)(f32_bits(scale) >> 23);
    else
        ((uint8_t *)scales)[index] = (uint8_t)rng_between(r, 0x28, 0x38);
}

weight_rows random_codes(rng *r, const weight_format *f, int32_t rows, int32_t inputs, float spread)
{
    static const float largest[] = {
        [CODES_INT4] = 8, [CODES_INT8] = 128, [CODES_E2M1] = 6, [CODES_E4M3] = 448};
    size_t bytes = (size_t)rows * value_row_bytes(f, inputs), groups = (size_t)f->groups;
    size_t n = (size_t)rows * groups, size = scale_size(f->scales);
    uint8_t *codes = mem_new(bytes, 1), *scales = mem_new(n, size), *zeros = mem_new(n, 1);
    for (size_t i = 0; i < bytes; i++) {
        codes[i] = (uint8_t)rng_next(r);
        codes[i] -= f->codes == CODES_E4M3 && (codes[i] & 0x7f) == 0x7f;
    }
    float scale = spread / largest[f->codes];
    for (size_t i = 0; i < n; i++) {
        zeros[i] = (uint8_t)(rng_next(r) % (1u << code_bits(f->codes)));
        if (f->banded && i / groups % BAND_ROWS)
            memcpy(scales + i * size, scales + (i - groups) * size, size);
        else
            draw_scale(r, f->scales, scale, scales, i);
    }
    scale *= 1 + rng_signed(r) / 4;
    return (weight_rows){codes, scales, zeros, f->scales == SCALES_E4M3_OVER ? 1 / scale : scale,
                         NULL};
}

void random_codes_free(weight_rows *rows)
{
    free((void *)rows->values);
    free((void *)rows->scales);
    free((void *)rows->zeros);
}

typedef struct {
    int32_t columns;
    code_type codes;
    weight_rows rows; /* twice a piece's */
} shared_values;

typedef struct {
    rng random;
    VEC(shared_values) shared;
} noise;

/* Matrices keep a vector's size, norms stay near 1, and biases are small. */
static weight_rows draw_rows(noise *n, const tensor *t, int32_t rows)
{
    float spread = t->kind == TENSOR_MATRIX   ? 2.5f / sqrtf((float)t->columns)
                   : t->kind == TENSOR_VALUES ? t->spread
                                              : 0.25f;
    float centre = t->kind == TENSOR_NORM && !t->plus_one ? 1 : t->centre;
    if (t->format.codes) {
        weight_rows drawn = random_codes(&n->random, &t->format, rows, t->columns, spread);
        size_t bytes = (size_t)rows * value_row_bytes(&t->format, t->columns);
        /* A trained model has few subnormal codes, which some CPUs multiply slowly. */
        for (size_t i = 0; t->format.codes == CODES_E4M3 && i < bytes; i++)
            ((uint8_t *)drawn.values)[i] |= ((const uint8_t *)drawn.values)[i] & 0x78 ? 0 : 0x60;
        return drawn;
    }
    size_t count = (size_t)rows * (size_t)t->columns;
    void *values = mem_new(count, dtype_size(t->format.type));
    for (size_t i = 0; i < count; i++)
        dtype_store(t->format.type, values, i, fmaf(rng_signed(&n->random), spread, centre));
    return (weight_rows){.values = values};
}

static weight_rows shared_rows(noise *n, const tensor *t, int32_t rows)
{
    vec_foreach (const shared_values, s, &n->shared)
        if (s->columns == t->columns && s->codes == t->format.codes)
            return s->rows;
    vec_push(&n->shared, (shared_values){t->columns, t->format.codes, draw_rows(n, t, rows)});
    return n->shared.at[n->shared.n - 1].rows;
}

/* Drawing billions of values would take half a minute. So the pieces of a large tensor are windows,
 * at random offsets, on values that all the tensors of its width share. */
static status stream_tensor(noise *n, const tensor *t, weight_sink *sink, void *context, diag *err)
{
    int32_t rows = ROUND_UP(CEIL_DIV(PIECE_VALUES, t->columns), WEIGHT_PIECE_ROWS);
    int64_t copies = t->kind == TENSOR_MATRIX ? MAX(t->matrix->count, 1) : 1;
    bool own = t->kind != TENSOR_MATRIX || t->rows * copies <= rows;
    weight_rows all = own ? draw_rows(n, t, t->rows) : shared_rows(n, t, 2 * rows);
    size_t unit = value_row_bytes(&t->format, 1);
    size_t units = (size_t)rows * value_row_bytes(&t->format, t->columns) / unit;
    weight_piece piece = {.tensor = t, .rows = all};
    status s = OK;
    for (; s == OK && piece.first_row < t->rows; piece.first_row += rows) {
        size_t offset = own ? 0 : rng_next(&n->random) % units;
        piece.n_rows = MIN(t->rows - piece.first_row, rows);
        piece.rows.values = (const char *)all.values + offset * unit;
        s = sink(context, &piece, err);
    }
    if (own)
        random_codes_free(&all);
    return s;
}

/* As makers of quantised models do, it spares the ends, and the few outputs that steer. */
static bool is_quantised(const tensor *t)
{
    static const char *const spared[] = {"experts.router", "experts.shared_router", "delta_net.a",
                                         "delta_net.b"};
    for (size_t i = 0; i < COUNT_OF(spared); i++)
        if (strcmp(t->name, spared[i]) == 0)
            return false;
    return t->kind == TENSOR_MATRIX && t->block != NO_BLOCK;
}

static status describe(void *self, tensor_list *wanted, diag *err)
{
    (void)err;
    const weight_recipe *recipe = self;
    vec_foreach (tensor, t, &wanted->tensors) {
        t->format = (weight_format){.type = recipe->type};
        if (recipe->quantised.codes && is_quantised(t) &&
            (t->matrix->count || !recipe->experts_alone)) {
            t->format = recipe->quantised;
            t->format.groups = CEIL_DIV(t->columns, t->format.group);
        }
    }
    return OK;
}

static status stream(void *self, const tensor_list *wanted, weight_sink *sink, void *context,
                     diag *err)
{
    noise n = {.random = {((const weight_recipe *)self)->seed}};
    status s = OK;
    for (size_t i = 0; s == OK && i < wanted->tensors.n; i++)
        s = stream_tensor(&n, &wanted->tensors.at[i], sink, context, err);
    vec_foreach (shared_values, shared, &n.shared)
        random_codes_free(&shared->rows);
    vec_free(&n.shared);
    return s;
}

weight_source random_weights(const weight_recipe *recipe)
{
    return (weight_source){(void *)recipe, .describe = describe, .stream = stream};
}
