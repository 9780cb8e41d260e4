#include "kernels_invariant/reference/tensor_step.h"

#include <stdbool.h>

#include "base/mem.h"
#include "kernels_invariant/math/bits.h"

enum { MAX_BLOCK = 16 };

/* (-1)^negative x significand x 2^(exponent - 23). A product's significand may reach 2^25. */
typedef struct {
    bool negative;
    int exponent;
    uint32_t significand;
} term;

/* A subnormal keeps the least normal exponent. */
static term term_of(float value)
{
    uint32_t u = f32_bits(value), field = u >> 23 & 0xff;
    return (term){u >> 31, (int)MAX(field, 1) - 127, (u & 0x7fffff) | (field ? 0x800000 : 0)};
}

static inline term factor_of(const profile *p, uint16_t bits)
{
    term x = term_of(bf16_value(bits));
    if (p->corners[RULE_SUBNORMALS] == SUBNORMALS_NORMALISED)
        for (; x.significand && x.significand < 0x800000; x.exponent--)
            x.significand <<= 1;
    return x;
}

static uint16_t as_read(const profile *p, uint16_t factor)
{
    bool flushed = p->corners[RULE_SUBNORMALS] == SUBNORMALS_FLUSHED && !(factor & 0x7f80);
    return flushed ? 0 : factor;
}

/* Exact, and not renormalised. */
static term product_of(term x, term y)
{
    return (term){x.negative != y.negative, x.exponent + y.exponent,
                  (x.significand >> 16) * (y.significand >> 16) << 9};
}

static int64_t after_carry(const profile *p, int64_t total)
{
    int64_t bound = tensor_sum_bound(p), sign = total < 0 ? -1 : 1;
    if (total * sign < bound)
        return total;
    switch (p->corners[RULE_CARRY]) {
    case CARRY_LOST:
        return total - sign * bound;
    case CARRY_WRAPS:
        return total == -bound ? total : total - sign * 2 * bound;
    case CARRY_SATURATES:
        return sign * (bound - 1);
    default:
        return total;
    }
}

/* total x 2^exponent, rounded toward zero. */
static float truncate_to_f32(const profile *p, int64_t total, int exponent)
{
    double exact = (double)total * f64_from_bits((uint64_t)(exponent + 1023) << 52);
    if (fabs(exact) >= 0x1p128)
        return total > 0 ? INFINITY : -INFINITY;
    float d = (float)exact;
    if (fabs((double)d) > fabs(exact))
        d = f32_from_bits(f32_bits(d) - 1);
    return p->corners[RULE_UNDERFLOW] == UNDERFLOW_SIGNED ? d : d + 0.0f;
}

float tensor_step(const profile *p, const uint16_t *a, const uint16_t *b, int n, float c)
{
    /* In binary64 no finite term overflows, so this sum is special exactly when a term is. */
    double special = c;
    term terms[MAX_BLOCK + 1];
    for (int i = 0; i < n; i++) {
        uint16_t x = as_read(p, a[i]), y = as_read(p, b[i]);
        special += (double)bf16_value(x) * bf16_value(y);
        terms[i] = product_of(factor_of(p, x), factor_of(p, y));
    }
    if (!isfinite(special))
        return special != special ? f32_from_bits(0x7fffffff) : (float)special;
    terms[n] = term_of(c);

    int top = p->floor;
    for (int i = 0; i <= n; i++)
        if (terms[i].significand)
            top = MAX(top, terms[i].exponent);

    int64_t total = 0;
    for (int i = 0; i <= n; i++) {
        unsigned drop = (unsigned)(top - terms[i].exponent);
        int64_t kept = ((int64_t)terms[i].significand << (p->kept_bits - 23)) >> MIN(drop, 63);
        total += terms[i].negative ? -kept : kept;
    }
    return truncate_to_f32(p, after_carry(p, total), top - p->kept_bits);
}

float tensor_chain(const profile *p, const uint16_t *a, const uint16_t *b, size_t n, float c)
{
    for (size_t i = 0; i < n; i += (size_t)p->block)
        c = tensor_step(p, a + i, b + i, (int)MIN(n - i, (size_t)p->block), c);
    return c;
}
