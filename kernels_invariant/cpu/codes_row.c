/* One row times a whole panel of codes, which is all that decoding one sequence does. Its four
 * operations a weight bound it, so nothing else comes between its chunks and groups. */
#include "kernels_invariant/cpu/codes_product.h"

/* `codes`, `type` and `r.folded` are constants. */
INLINE void multiply_row(code_type codes, scale_type type, record_reader r, const char *lines,
                         size_t plane, const float *a, int32_t inputs, float *sums)
{
    const int step = PLANES * line_inputs(codes);
    group_vectors g;
    int32_t left = 0; /* of the group */
    for (int32_t k = 0; k < inputs; k += PRODUCT_CHUNK) {
        vf sum[VECTORS] = {0};
        for (const float *end = a + MIN(inputs - k, PRODUCT_CHUNK); a < end;) {
            if (!left) {
                widen_record(codes, type, &r, &g);
                next_record(&r);
                left = r.format.group;
            }
            UNROLL
            for (int i = 0; i < GROUP_UNIT; i++) {
                const char *line =
                    line_of_input(codes, lines + i / step * LINE_BYTES, plane, i % step);
                if (i % line_inputs(codes) == 0)
                    prefetch_line(line);
                UNROLL
                for (int v = 0; v < VECTORS; v++) {
                    int slot = i % line_inputs(codes) * VECTORS + v;
                    sum[v] = vaccumulate(
                        vsplat(a[i]), slot_weights(codes, r.folded, true, &g, line, slot), sum[v]);
                }
            }
            lines += GROUP_UNIT / step * LINE_BYTES;
            a += GROUP_UNIT;
            left -= GROUP_UNIT;
        }
        UNROLL
        for (int v = 0; v < VECTORS; v++)
            vstore(sums + v * LANES, k ? vload(sums + v * LANES) + sum[v] : sum[v]);
    }
}

/* The forms that checkpoints have. */
/* clang-format off */
#define EACH_FORM(X)                                                                               \
    X(INT4, BF16, 1) X(INT4, F16, 1)                                                               \
    X(INT8, BF16, 1) X(INT8, F16, 1) X(INT8, BF16, 0) X(INT8, F16, 0) X(INT8, F32, 0)              \
    X(E4M3, BF16, 1) X(E4M3, F32, 1) X(E4M3, E8M0, 1)                                              \
    X(E2M1, E8M0, 1) X(E2M1, E4M3_TIMES, 0) X(E2M1, E4M3_OVER, 0)
/* clang-format on */
#define DEFINE(codes, type, folds)                                                                 \
    static void codes##_##type##_##folds(const matrix *m, const codes_layout *at, int32_t panel,   \
                                         const float *a, float *sums)                              \
    {                                                                                              \
        record_reader r = records_from(m, at, panel, 0);                                           \
        r.folded = folds;                                                                          \
        multiply_row(CODES_##codes, SCALES_##type, r, lines_of(m, at, panel), at->plane, a,        \
                     m->inputs, sums);                                                             \
    }
#define LIST(codes, type, folds) [CODES_##codes][SCALES_##type][folds] = codes##_##type##_##folds,

EACH_FORM(DEFINE)

row_product *row_product_for(const matrix *m)
{
    static row_product *const products[][SCALES_E4M3_OVER + 1][2] = {EACH_FORM(LIST)};
    if (!m->format.group || m->inputs % GROUP_UNIT)
        return NULL;
    return products[m->format.codes][m->format.scales][scales_fold(m)];
}
