/* How a slot's codes become a vector of weights.
 *
 * This is what bounds decoding, and on Zen a shift costs as much as a multiplication. So codes are
 * masked where they lie, in a load from a byte or two away, and what they are then off by goes into
 * their scale and zero. */
#pragma once

#include "kernels_invariant/cpu/codes.h"

/* Where a slot's code, or for e2m1 twice its value plus 12, is when it becomes a float. */
INLINE int float_bit(code_type codes, int slot)
{
    int bit = slot_bit(codes, slot);
    return codes == CODES_E2M1 ? bit / 8 % 3 * 8 : lead_bits(codes) + bit % 16;
}

/* A code's value is (slot_values x slot_unit - slot_base) - its zero. Bits in the fraction of a
 * power of two need no conversion, but a large base would not fold exactly into a scale. */
INLINE float slot_base(code_type codes, int slot)
{
    int octaves = 23 - float_bit(codes, slot);
    if (codes == CODES_E2M1)
        return (float)(1 << (octaves - 1)) + 6;
    return codes == CODES_INT8 || (codes == CODES_INT4 && octaves <= 12) ? (float)(1 << octaves)
                                                                         : 0;
}

INLINE float slot_unit(code_type codes, int slot)
{
    if (codes == CODES_E4M3)
        return goes_through_f16(codes) ? 0x1p8f : 0x1p120f;
    return slot_base(codes, slot) ? 1 : 1.0f / (float)(1 << float_bit(codes, slot));
}

/* Takes a field at a slot's float_bit from words whose exponent bits are all set. Where there is a
 * base, it leaves the exponent that makes the field's lowest bit worth 1, or for e2m1 a half.
 * `crowded` says that there is no register for the mask. */
INLINE vu take_field(code_type codes, int slot, bool crowded, vu words)
{
#define FIELD(ones, bit, octaves)                                                                  \
    EVERY_LANE((ones) << (bit) | ((octaves) ? 127 + (octaves) : 0) << 23)
    static const vu masks[][4] = {
        [CODES_INT4] = {FIELD(15, 7, 0), FIELD(15, 11, 12), FIELD(15, 15, 8), FIELD(15, 19, 4)},
        [CODES_INT8] = {FIELD(255, 7, 16), FIELD(255, 15, 8)},
        [CODES_E2M1] = {FIELD(31, 0, 22), FIELD(31, 8, 14), FIELD(31, 16, 6)}};
#undef FIELD
    const vu *mask = &masks[codes][slot % (codes == CODES_INT8 ? 2 : 4)];
    return crowded ? vand_with(words | 0x7f800000, mask) : vopaque(words | 0x7f800000) & *mask;
}

/* All but `line` are constants. It may read three bytes past either end of the line. */
INLINE vf slot_values(code_type codes, bool crowded, const char *line, int slot)
{
    const char *words = line + slot_offset(codes, slot);
    int bit = slot_bit(codes, slot);
    if (codes_are_integers(codes)) {
        vu field = take_field(codes, slot, crowded, (vu)vload(words + bit / 16 * 2));
        return slot_base(codes, slot) ? (vf)field : __builtin_convertvector((vi)field, vf);
    }
    if (codes == CODES_E2M1) {
        static const uint8_t table[16] = {12, 13, 14, 15, 16, 18, 20, 24,
                                          12, 11, 10, 9,  8,  6,  4,  0};
        vu bytes = vlook_up(table, (vu)vload(words) >> bit % 8 & 0x0f0f0f0f);
        return (vf)(bit < 24 ? take_field(codes, slot, crowded, bytes)
                             : bytes >> 24 | (127u + 22) << 23);
    }
    if (goes_through_f16(codes))
        return vhalf_f16((vs)((vus)vload(words) << (8 - bit % 16)) >> 1 & (int16_t)0xbf80,
                         slot % 2);
    return (vf)((vu)((vi)vload(words + bit / 8 - 3) >> 4) & 0x87f00000);
}

/* One group's scales and zeros for a panel, ready for slots of each place in the period. */
typedef struct {
    vf scale[SLOT_PERIOD], shift[SLOT_PERIOD];
} group_vectors;

/* Whether the slots' units and bases, and any zeros, go into the scales with no rounding, so that a
 * weight is a single operation. A base plus a zero has 13 significant bits at most, and a 16-bit
 * scale 11. An e8m0 scale has 1, and is at most 2^100. */
static inline bool scales_fold(const matrix *m)
{
    const weight_format *f = &m->format;
    if (f->codes == CODES_E4M3)
        return !*(const char *)m->packed;
    if (f->codes == CODES_E2M1)
        return f->scales == SCALES_E8M0;
    if (f->codes == CODES_INT8 && (f->zeros || f->zero != 128))
        return false;
    return f->scales <= SCALES_F16;
}

INLINE bool has_shift(code_type codes, bool folded)
{
    return codes_are_integers(codes) || (codes == CODES_E2M1 && folded);
}

/* All but the pointers are constants. */
INLINE vf slot_weights(code_type codes, bool folded, bool crowded, const group_vectors *g,
                       const char *line, int slot)
{
    float unit = slot_unit(codes, slot);
    vf values = slot_values(codes, crowded, line, slot), scale = g->scale[slot % SLOT_PERIOD];
    if (codes == CODES_E4M3)
        return (folded ? values : values * unit) * scale;
    if (codes == CODES_E2M1 && !folded)
        return (values - slot_base(codes, slot)) * scale;
    vf shift = g->shift[slot % SLOT_PERIOD];
    if (codes == CODES_E2M1 && crowded) /* its table takes registers too */
        return vfma_with(values, &g->scale[slot % SLOT_PERIOD], shift);
    return folded ? vfma(values, scale, shift) : (values * unit + shift) * scale;
}
