/* A panel's scales and zeros, from their records into vectors. */
#pragma once

#include "kernels_invariant/cpu/codes_widening.h"

/* Goes through a panel's records. */
typedef struct {
    weight_format format;
    bool folded;
    const char *record;
    size_t size, zeros;
    const float *factors;
    vf less_zero;
} record_reader;

INLINE record_reader records_from(const matrix *m, const codes_layout *at, int32_t panel,
                                  int32_t group)
{
    const float *factors = (const float *)((const char *)m->packed + at->factors);
    factors += scales_have_factor(m->format.scales) ? (size_t)panel * PANEL : 0;
    return (record_reader){m->format, scales_fold(m), record_of(m, at, panel, group), at->record,
                           at->zeros, factors,        vsplat((float)-m->format.zero)};
}

/* `type` is a constant. */
INLINE vf load_scales(scale_type type, bool banded, const char *record, const float *factors,
                      int column)
{
    const char *from = record + (size_t)column * scale_size(type);
    vf scales;
    if (banded && !scales_have_factor(type))
        return vsplat(scale_load(type, record, (size_t)(column / BAND_ROWS), 1));
    if (type == SCALES_BF16) {
        vu both = (vu)vload(record + column % HALF_PANEL * sizeof(float));
        return (vf)(column < HALF_PANEL ? both << 16 : both & 0xffff0000);
    }
    if (type == SCALES_F16)
        return vload_f16((const uint16_t *)from);
    if (type == SCALES_F32)
        return vload(from);
    if (type == SCALES_E8M0)
        return (vf)vmax_int((vi)(vload_bytes(from) << 23), (vi)vsplat(0x1p-127f));
    if (banded) {
        scales = vsplat(e4m3_value((uint8_t)record[column / BAND_ROWS]));
    } else {
        /* Of two vectors' worth. */
        vus bytes = vload_byte_pairs(record + column / (2 * LANES) * 2 * LANES);
        vs halves = (vs)(bytes << 8) >> 1 & (int16_t)0xbf80;
        scales = vhalf_f16(halves, column / LANES % 2) * 0x1p8f;
    }
    vf factor = vload(factors + column);
    return type == SCALES_E4M3_TIMES ? scales * factor : scales / factor;
}

/* `codes` and `type` are constants. */
INLINE void widen_record(code_type codes, scale_type type, const record_reader *r, group_vectors *g)
{
    const weight_format *f = &r->format;
    bool integers = codes_are_integers(codes);
    UNROLL
    for (int i = 0; i < SLOT_PERIOD; i++) {
        int column = i % VECTORS * LANES;
        vf scale = load_scales(type, !integers && f->banded, r->record, r->factors, column);
        vf shift = (integers ? r->less_zero : (vf){0}) - slot_base(codes, i);
        if (integers && f->zeros)
            shift -= __builtin_convertvector((vi)vload_bytes(r->record + r->zeros + column), vf);
        g->scale[i] = r->folded ? scale * slot_unit(codes, i) : scale;
        if (has_shift(codes, type == SCALES_E8M0))
            g->shift[i] = r->folded ? shift * scale : shift;
    }
}

INLINE void next_record(record_reader *r)
{
    enum { RECORDS_AHEAD = 16 };
    __builtin_prefetch((const void *)((uintptr_t)r->record + RECORDS_AHEAD * r->size), 0, 3);
    r->record += r->size;
}

#define widen_groups SIMD_NAME(widen_groups)
void widen_groups(const record_reader *from, int32_t n, group_vectors *out);
