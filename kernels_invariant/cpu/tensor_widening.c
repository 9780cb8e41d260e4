#include "kernels_invariant/cpu/tensor_widening.h"

#include "kernels_invariant/cpu/simd_math.h"

/* What a run's fractions must lack, in all, of being all ones. In units of their last bit. */
enum { SLACK = 128 };

/* From a vector of bf16 values for each quarter: the 8 bits of each from `bit`, which is 0 to 8. */
INLINE vb bytes_from(const vu *x, int bit)
{
    vus even = (vus)(x[0] >> 16 | x[2]), odd = (vus)(x[1] >> 16 | x[3]);
    return (vb)((even >> bit & 0xff) | (odd << (8 - bit) & 0xff00));
}

INLINE vb heights_of(vb exponents)
{
    return vmax_bytes(exponents, vsplat_byte(LEAST_FACTOR)) - LEAST_FACTOR;
}

/* bf16 values as two vectors of nudged doubles. */
INLINE void widen(vu x, uint32_t bias, void *to)
{
    vu high = ((vu)((vi)x >> 3) & (0x8fffffff | bias << 20)) | bias << 20,
       nudge = (vu){0} + (1 << (52 - 40));
    vstore(to, (vf)vjoin(nudge, high, false));
    vstore((vd *)to + 1, (vf)vjoin(nudge, high, true));
}

bool widen_panel_slice(const product *p, size_t first, wide_panel *to)
{
    const size_t quarter = panel_row(p, DTYPE_BF16, QUARTER);
    vb greatest = {0}, least_slack = vsplat_byte(SLACK);
    UNROLL
    for (size_t v = 0; v < PANEL_VECTORS; v++) {
        vb slack = {0};
        vu signs = {0};
        for (size_t i = 0; i < QUARTER; i++) {
            size_t offset = panel_row(p, DTYPE_BF16, first + i);
            const char *words = (const char *)p->panel + offset + v % PANEL_WORDS * sizeof(vu);
            vu x[4];
            UNROLL
            for (size_t q = 0; q < 4; q++) {
                x[q] = (vu)vload(words + q * quarter);
                x[q] = v < PANEL_WORDS ? x[q] << 16 : x[q] & 0xffff0000;
                widen(x[q], PANEL_BIAS,
                      &to->values[v / STEP_VECTORS][q * QUARTER + i][v % STEP_VECTORS * 2]);
            }
            vb exponents = bytes_from(x, 7);
            greatest = vmax_bytes(greatest, exponents);
            to->heights[i][v] = heights_of(exponents);
            signs = (signs >> 1 & 0x07070707) | ((vu)bytes_from(x, 8) >> 4 & 0x08080808);
            to->signs[i / 4][v] = signs;
            slack = vmin_bytes(slack + (~bytes_from(x, 0) & 127), vsplat_byte(SLACK));
            if (i % RUN == RUN - 1) {
                least_slack = vmin_bytes(least_slack, slack);
                slack = (vb){0};
            }
        }
    }
    to->has_slack = !vany((vi)(least_slack ^ SLACK) != 0);
    return !vany((vi)(greatest > GREATEST_FACTOR) != 0);
}

/* From what each fraction lacks, over 4, so that a run's sum fits its byte. */
INLINE bool row_has_slack(const uint32_t *lacks)
{
    const uint32_t each = 0x01010101;
    uint32_t enough = 0x80 * each;
    UNROLL
    for (int run = 0; run < QUARTER; run += RUN) {
        uint32_t sums = 0;
        UNROLL
        for (int i = 0; i < RUN; i++)
            sums += lacks[run + i];
        enough &= sums | ((sums & 0x7f * each) + (0x80 - SLACK / 4) * each);
    }
    return enough == 0x80 * each;
}

void widen_row_slice(const float *a, row_slice *to)
{
    vi greatest = {0};
    uint32_t signs[QUARTER / RUN] = {0}, lacks[QUARTER];
    UNROLL
    for (int i = 0; i < QUARTER; i += LANES) {
        vu x[4];
        UNROLL
        for (int q = 0; q < 4; q++) {
            vu bits = (vu)vload(a + q * QUARTER + i);
            greatest = vmax_int(greatest, (vi)bits & 0x7fffffff);
            x[q] = vround_number_bf16(bits);
            widen(x[q], ROW_BIAS, to->values + q * QUARTER + i);
            signs[0] |= (vsigns(bits) << i & 0xff) << 8 * q;
            signs[1] |= vsigns(bits) << i >> RUN << 8 * q;
        }
        vstore(to->heights + i, (vf)heights_of(bytes_from(x, 7)));
        vstore(lacks + i, (vf)(~bytes_from(x, 2) & 31));
    }
    UNROLL
    for (int i = 0; i < QUARTER; i += 4)
        to->signs[i / 4] = f32_from_bits(signs[i / RUN] >> i % RUN & 0x0f0f0f0f);
    to->has_slack = row_has_slack(lacks);
    to->small_enough = !vany(greatest > GREATEST_FACTOR << 23);
}

size_t tensor_rows_bytes(int32_t rows, int32_t k)
{
    return (size_t)rows * (size_t)(k / SLICE) * sizeof(row_slice);
}

void tensor_widen_rows(const product *p, row_slice *to)
{
    for (int32_t row = 0; p->rows >= FEWEST_ROWS && row < p->rows; row++)
        for (int32_t slice = 0; slice < p->k / SLICE; slice++)
            widen_row_slice(p->a + row * p->a_stride + slice * SLICE, &to[slice * p->rows + row]);
}
