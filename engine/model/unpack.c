#include "engine/model/unpack.h"

#include <math.h>

enum { LINE_WORDS = 16, NIBBLES = 8 };

/* The nibble of an AWQ word that holds each of its eight rows. */
static const uint8_t awq_nibble[NIBBLES] = {0, 4, 1, 5, 2, 6, 3, 7};

size_t unpack_stored_row_bytes(const module *m)
{
    const stored_tensor *t = m->values->stored;
    return (t->end - t->begin) / (module_is_transposed(m) ? t->shape.at[0] : (uint64_t)m->rows);
}

/* ---- Scales and zeros ---- */

/* Of a tensor in which each `height` rows of the module share a row of so many bytes. */
static byte_range rows_of(size_t first, size_t n, size_t height, size_t row_bytes)
{
    size_t top = first / height;
    return (byte_range){top * row_bytes, (CEIL_DIV(first + n, height) - top) * row_bytes};
}

static byte_range all_of(const shard_tensor *t)
{
    return (byte_range){0, t->stored->end - t->stored->begin};
}

void companions_locate(companions *c, const module *m, size_t first, size_t n)
{
    size_t groups = (size_t)m->format.groups, height = (size_t)m->height;
    size_t last = module_stored_row(m, first + n - 1);
    first = module_stored_row(m, first);
    n = last + 1 - first;
    c->of_scales = module_is_transposed(m)
                       ? all_of(m->scales)
                       : rows_of(first, n, height, groups * scale_size(m->format.scales));
    if (!m->zeros)
        c->of_zeros = (byte_range){0};
    else if (m->zero_layout == ZEROS_BYTES)
        c->of_zeros = rows_of(first, n, height, groups);
    else if (m->zero_layout == ZEROS_DOWN)
        c->of_zeros =
            rows_of(first, n, 32 / (size_t)code_bits(m->format.codes), groups * sizeof(uint32_t));
    else
        c->of_zeros = all_of(m->zeros);
}

static float scale_at(const module *m, const void *scales, size_t i)
{
    if (scales_have_factor(m->format.scales) && (((const uint8_t *)scales)[i] & 0x7f) == 0x7f)
        return NAN;
    if (m->format.scales == SCALES_E8M0 && ((const uint8_t *)scales)[i] == 0xff)
        return NAN;
    return scale_load(m->format.scales, scales, i, m->factor);
}

/* Where the scale of the greatest magnitude is. By their bits, NaNs are the greatest of all. */
static size_t find_greatest(const module *m, const void *scales, size_t bytes)
{
    size_t size = scale_size(m->format.scales), n = bytes / size, place = 0;
    uint32_t greatest = 0;
    uint32_t mask = m->format.scales == SCALES_E8M0 ? 0xff : UINT32_MAX >> (33 - 8 * size);
    for (size_t i = 0; i < n; i++) {
        uint32_t bits = size == 1   ? ((const uint8_t *)scales)[i]
                        : size == 2 ? ((const uint16_t *)scales)[i]
                                    : ((const uint32_t *)scales)[i];
        if ((bits & mask) > greatest) {
            greatest = bits & mask;
            place = i;
        }
    }
    return place;
}

static status check_scales(const shards *set, const module *m, const companions *c, diag *err)
{
    float greatest = fabsf(scale_at(m, c->scales, find_greatest(m, c->scales, c->of_scales.n)));
    if (greatest <= MAX_SCALE)
        return OK;
    return shards_blame(set, m->scales, err, "gives a scale of %g; none may be NaN or above 2^100",
                        (double)greatest);
}

static status check_zeros(const shards *set, const module *m, const companions *c, diag *err)
{
    const int8_t *zeros = c->zeros;
    if (m->zero_layout != ZEROS_BYTES || m->format.codes != CODES_INT4)
        return OK;
    for (size_t i = 0; i < c->of_zeros.n; i++)
        if (zeros[i] < -8 || zeros[i] > 7)
            return shards_blame(set, m->zeros, err, "holds %d, which is not of 4 bits", zeros[i]);
    return OK;
}

status companions_check(const shards *set, const module *m, const companions *c, diag *err)
{
    TRY(check_scales(set, m, c, err));
    return m->zeros ? check_zeros(set, m, c, err) : OK;
}

status companions_read_aside(const shards *set, const module *m, companions *out, diag *err)
{
    *out = (companions){0};
    companions_locate(out, m, 0, (size_t)m->rows);
    TRY(shards_read_aside(set, m->scales, &out->scales, err));
    if (m->zeros)
        TRY(shards_read_aside(set, m->zeros, &out->zeros, err));
    return companions_check(set, m, out, err);
}

void companions_free(companions *c)
{
    free(c->scales);
    free(c->zeros);
}

static void unpack_scales(const module *m, const companions *c, size_t row, void *out)
{
    const void *stored = c->scales;
    size_t groups = (size_t)m->format.groups, size = scale_size(m->format.scales);
    size_t rows = (size_t)m->rows;
    if (!module_is_transposed(m))
        memcpy(out,
               (const char *)stored +
                   (row / (size_t)m->height * groups * size - c->of_scales.offset),
               groups * size);
    else if (size == sizeof(uint16_t))
        for (size_t g = 0; g < groups; g++)
            ((uint16_t *)out)[g] = ((const uint16_t *)stored)[g * rows + row];
    else
        for (size_t g = 0; g < groups; g++)
            ((uint32_t *)out)[g] = ((const uint32_t *)stored)[g * rows + row];
}

static void unpack_zeros(const module *m, const companions *c, size_t row, uint8_t *out)
{
    size_t groups = (size_t)m->format.groups, bits = (size_t)code_bits(m->format.codes);
    if (m->zero_layout == ZEROS_BYTES) {
        const int8_t *zeros =
            (const int8_t *)c->zeros + (row / (size_t)m->height * groups - c->of_zeros.offset);
        for (size_t g = 0; g < groups; g++)
            out[g] = (uint8_t)(zeros[g] + (1 << (bits - 1)));
        return;
    }
    size_t in_word = 32 / bits, word = row / in_word, field = row % in_word;
    size_t shift = bits * (m->layout == LAYOUT_AWQ ? awq_nibble[field] : field);
    bool across = m->zero_layout == ZEROS_ACROSS;
    const uint32_t *words = (const uint32_t *)c->zeros +
                            (across ? word : word * groups - c->of_zeros.offset / sizeof *words);
    size_t stride = across ? CEIL_DIV((size_t)m->rows, in_word) : 1;
    for (size_t g = 0; g < groups; g++)
        out[g] = (uint8_t)(((words[g * stride] >> shift) + (uint32_t)m->zero_offset) &
                           ((1u << bits) - 1));
}

void companions_unpack(const companions *c, const module *m, size_t first, size_t n, void *scales,
                       uint8_t *zeros)
{
    size_t groups = (size_t)m->format.groups, row_bytes = groups * scale_size(m->format.scales);
    for (size_t i = 0; i < n; i++) {
        unpack_scales(m, c, module_stored_row(m, first + i), (char *)scales + i * row_bytes);
        if (m->zeros)
            unpack_zeros(m, c, first + i, zeros + i * groups);
    }
}

/* ---- Codes ---- */

static bool has_nan(const uint32_t *codes, size_t n_words)
{
    uint32_t carries = 0;
    for (size_t i = 0; i < n_words; i++)
        carries |= (codes[i] & 0x7f7f7f7f) + 0x01010101;
    return carries & 0x80808080;
}

status unpack_rows(const shards *set, const module *m, void *bytes, size_t n, diag *err)
{
    size_t stored = unpack_stored_row_bytes(m), padded = value_row_bytes(&m->format, m->columns);
    for (size_t row = n; padded != stored && row--;) {
        char *to = (char *)bytes + row * padded;
        memmove(to, (char *)bytes + row * stored, stored);
        memset(to + stored, 0, padded - stored);
    }
    uint32_t *words = bytes;
    size_t n_words = n * padded / sizeof *words;
    if (m->format.codes == CODES_E4M3 && has_nan(words, n_words))
        return shards_blame(set, m->values, err, "holds a NaN");
    if (m->format.codes == CODES_INT8 && m->layout == LAYOUT_BYTES)
        for (size_t i = 0; i < n_words; i++)
            words[i] ^= 0x80808080;
    return OK;
}

size_t unpack_strip_rows(const module *m)
{
    return m->layout == LAYOUT_AWQ ? LINE_WORDS * NIBBLES : LINE_WORDS;
}

/* Swaps the high fields of `a` with the low ones of `b`. */
static inline void swap_fields(uint32_t *a, uint32_t *b, int bits, uint32_t low)
{
    uint32_t differ = (*a >> bits ^ *b) & low;
    *a ^= differ << bits;
    *b ^= differ;
}

/* Nibble j of word i becomes nibble i of word j. */
static inline void transpose_nibbles(uint32_t w[NIBBLES])
{
    for (int i = 0; i < 4; i++)
        swap_fields(&w[i], &w[i + 4], 16, 0x0000ffff);
    for (int i = 0; i < NIBBLES; i += 4) {
        swap_fields(&w[i], &w[i + 2], 8, 0x00ff00ff);
        swap_fields(&w[i + 1], &w[i + 3], 8, 0x00ff00ff);
    }
    for (int i = 0; i < NIBBLES; i += 2)
        swap_fields(&w[i], &w[i + 1], 4, 0x0f0f0f0f);
}

static void unpack_awq(const module *m, const uint32_t *stored, size_t n, uint32_t *out,
                       size_t row_words)
{
    size_t rows = (size_t)m->rows, across = CEIL_DIV(rows, NIBBLES);
    for (size_t row = 0; row < rows; row += NIBBLES) {
        for (size_t k = 0; k < n; k += NIBBLES) {
            uint32_t w[NIBBLES];
            for (size_t i = 0; i < NIBBLES; i++)
                w[i] = k + i < n ? stored[(k + i) * across + row / NIBBLES] : 0;
            transpose_nibbles(w);
            for (size_t i = 0; i < MIN(rows - row, NIBBLES); i++)
                out[(row + i) * row_words + k / NIBBLES] = w[awq_nibble[i]];
        }
    }
}

void unpack_strip(const module *m, const uint32_t *stored, size_t first, size_t n, uint32_t *rows)
{
    size_t row_words = value_row_bytes(&m->format, m->columns) / sizeof *rows;
    if (m->layout == LAYOUT_AWQ) {
        unpack_awq(m, stored, n, rows + first / NIBBLES, row_words);
        return;
    }
    for (size_t row = 0, n_rows = (size_t)m->rows; row < n_rows; row++)
        for (size_t i = 0; i < n; i++)
            rows[row * row_words + first + i] = stored[i * n_rows + row];
}
