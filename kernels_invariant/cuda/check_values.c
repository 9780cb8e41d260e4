#include "kernels_invariant/cuda/check_values.h"

/* Exponent fields from `low` to `high`. The others are chances in 256. */
typedef struct {
    int low, high, zeros, specials;
} spread;

enum { FULL_SUM = 1 };

static const struct {
    const char *name;
    spread operands[3];
} families[STEP_FAMILIES] = {
    {"ordinary values", {{119, 127, 4, 0}, {119, 127, 4, 0}, {119, 131, 4, 0}}},
    [FULL_SUM] = {"a sum of 33 bits", {{127, 127, 0, 0}, {127, 127, 0, 0}, {126, 127, 0, 0}}},
    {"a wide range", {{98, 152, 0, 0}, {98, 152, 0, 0}, {78, 172, 0, 0}}},
    {"a large addend", {{119, 127, 0, 0}, {119, 127, 0, 0}, {132, 154, 0, 0}}},
    {"zeros", {{92, 158, 208, 0}, {92, 158, 64, 0}, {92, 158, 96, 0}}},
    {"subnormal factors", {{0, 0, 64, 0}, {236, 254, 0, 0}, {92, 124, 96, 0}}},
    {"subnormal and normal factors", {{0, 5, 128, 0}, {226, 254, 64, 0}, {82, 118, 128, 0}}},
    {"subnormal results", {{52, 63, 0, 0}, {52, 63, 0, 0}, {0, 1, 96, 0}}},
    {"underflow", {{42, 55, 96, 0}, {42, 55, 0, 0}, {0, 0, 248, 0}}},
    {"overflow", {{187, 191, 0, 0}, {187, 191, 0, 0}, {249, 254, 0, 0}}},
    {"infinities and NaNs", {{121, 129, 32, 6}, {121, 129, 32, 6}, {121, 129, 32, 24}}},
    {"any bits", {{0, 255, 0, 0}, {0, 255, 0, 0}, {0, 255, 0, 0}}},
};

const char *family_name(int family)
{
    return families[family].name;
}

uint32_t family_value(int family, step_operand operand, rng *r)
{
    spread s = families[family].operands[operand];
    uint32_t bits = (uint32_t)rng_next(r), sign = bits & 0x80000000, fraction = bits & 0x7fffff;
    uint32_t exponent = (uint32_t)rng_between(r, s.low, s.high) << 23;
    int chance = rng_between(r, 0, 255);
    if (family == FULL_SUM)
        return exponent | (0x7fffff - (bits & 0x10001));
    if (chance < s.zeros)
        return sign;
    if (chance < s.zeros + s.specials)
        return sign | (bits % 8 ? 0x7f800000 : 0x7fc00000);
    return sign | exponent | fraction;
}

void fill_step_case(step_case *c, int family, rng *r)
{
    for (int row = 0; row < 16; row++)
        for (int i = 0; i < 16; i++) {
            c->a[row][i] = family_value(family, LEFT_FACTOR, r) >> 16;
            c->b[row / 2][i] = family_value(family, RIGHT_FACTOR, r) >> 16;
            c->c[row][i / 2] = f32_from_bits(family_value(family, ADDEND, r));
        }
}
