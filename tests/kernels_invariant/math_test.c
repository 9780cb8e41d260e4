/* The project's own functions against libm's long double ones. Each test prints the error that it
 * measured, which docs/spec/arithmetic.md quotes from a soak run. */
#include <stdio.h>

#include "base/random.h"
#include "kernels_invariant/math/gate.h"
#include "tests/support/support.h"

static void expect_below(const char *what, long double error, long double bound)
{
    printf("%s: %.3Lg\n", what, error);
    fflush(stdout);
    ck_assert_msg(error < bound, "%s is %Lg, not below %Lg", what, error, bound);
}

static long double ulps(long double got, long double want, int precision)
{
    return fabsl(got - want) / ldexpl(1, ilogbl(want) - precision + 1);
}

/* fmaxl would pass over a NaN. */
static long double worse(long double a, long double b)
{
    return isnan(a) || a > b ? a : b;
}

static int samples(void)
{
    return soaking() ? 10000000 : 100000;
}

static double uniform(rng *r, double low, double high)
{
    return low + (high - low) * (double)(rng_next(r) >> 11) * 0x1p-53;
}

START_TEST(exp_f32_is_within_about_an_ulp)
{
    long double worst = 0;
    /* Below 2^-26 the result is 1. */
    for (uint32_t u = f32_bits(0x1p-26f); u <= f32_bits(EXP_RANGE); u += soaking() ? 1 : 997) {
        float x = f32_from_bits(u);
        worst = worse(worst, worse(ulps(exp_f32(x), exp((double)x), 24),
                                   ulps(exp_f32(-x), exp((double)-x), 24)));
        if (exp_f32(-x) > 1)
            ck_abort_msg("exp_f32(%a) is above 1", -x);
    }
    expect_below("exp_f32, ulps", worst, 1.1);
    ck_assert(exp_f32(0.0f) == 1 && exp_f32(-0.0f) == 1 && exp_f32(INFINITY) == exp_f32(64));
    ck_assert(!f32_bits(exp_f32(-64.001f)) && !f32_bits(exp_f32(NAN)) &&
              !f32_bits(exp_f32(-INFINITY)));
}
END_TEST

START_TEST(exp2_cubic_is_closer_than_bf16_can_tell)
{
    rng r = {1};
    long double worst = 0;
    for (int i = 0; i < samples(); i++) {
        float x = (float)uniform(&r, -125, 0);
        worst = worse(worst, fabsl(exp2_cubic(x) / exp2l(x) - 1));
    }
    expect_below("exp2_cubic, relative", worst, 1.1e-4);
    ck_assert(exp2_cubic(0) == 1 && !f32_bits(exp2_cubic(-127)) &&
              !f32_bits(exp2_cubic(-INFINITY)));
}
END_TEST

/* Of every finite binary32, or of a sample of them, with both signs. */
static double worst_error(double (*error)(float))
{
    double worst = 0;
    for (uint32_t u = 0; u < f32_bits(INFINITY); u += soaking() ? 1 : 9973) {
        double up = error(f32_from_bits(u)), down = error(-f32_from_bits(u));
        if (isnan(up + down))
            ck_abort_msg("NaN at %a", f32_from_bits(u));
        worst = fmax(worst, fmax(up, down));
    }
    return worst;
}

static double gelu_error(float x)
{
    return fabs(gelu(x) - x * erfc(-x * M_SQRT1_2) / 2) / fmax(fabsf(x), 0x1p-125);
}

static double tanh_error(float x)
{
    return fabs(tanh_f32(x) - tanh((double)x));
}

START_TEST(gelu_is_within_a_few_ulps_of_its_input)
{
    expect_below("gelu, over |x|", worst_error(gelu_error), 4e-7);
    ck_assert(gelu(0.0f) == 0 && gelu(-0.0f) == 0 && gelu(INFINITY) == INFINITY);
    ck_assert(isnan(gelu(NAN)) && isnan(gelu(-INFINITY)));
}
END_TEST

START_TEST(tanh_is_within_a_few_ulps_of_1)
{
    expect_below("tanh, absolute", worst_error(tanh_error), 2e-7);
    ck_assert(tanh_f32(0.0f) == 0 && tanh_f32(-0.0f) == 0 && isnan(tanh_f32(NAN)));
    ck_assert(tanh_f32(INFINITY) == 1 && tanh_f32(-INFINITY) == -1);
}
END_TEST

static const gate_rule gelu_rule = {.function = GATE_GELU}, clamped = {GATE_CLAMPED, 7, 1.702f};

static double gelu_gate_error(float x)
{
    double inner = sqrt(2 / M_PI) * (x + 0.044715 * x * x * x);
    return fabs(gate_value(gelu_rule, x, 1) - x * (1 + tanh(inner)) / 2) / fmax(fabsf(x), 0x1p-125);
}

static double clamped_gate_error(float x)
{
    double g = fmin(x, 7);
    return fabs(gate_value(clamped, x, 0) - g / (1 + exp(-1.702 * g))) / fmax(fabs(g), 0x1p-125);
}

static double cap_error(float x)
{
    return fabs(30 * tanh_f32(x / 30) - 30 * tanh(x / 30.0)) / 30;
}

START_TEST(gates_are_within_a_few_ulps_of_their_input)
{
    expect_below("the GELU gate, over |g|", worst_error(gelu_gate_error), 2e-7);
    expect_below("the clamped gate, over |g|", worst_error(clamped_gate_error), 2e-7);
    ck_assert(gate_value(gelu_rule, INFINITY, 1) == INFINITY &&
              gate_value(gelu_rule, -INFINITY, 1) == -INFINITY);
    ck_assert(gate_value(clamped, INFINITY, INFINITY) == 8 * gate_value(clamped, 7, 0) &&
              gate_value(clamped, 1, -INFINITY) == -6 * gate_value(clamped, 1, 0));
    ck_assert(isnan(gate_value(gelu_rule, NAN, 1)) && isnan(gate_value(clamped, NAN, 1)) &&
              isnan(gate_value(clamped, 1, NAN)));
    ck_assert(gate_value(gelu_rule, -0.0f, 1) == 0 && gate_value(clamped, -0.0f, 1) == 0);
}
END_TEST

START_TEST(a_capped_logit_is_within_a_few_ulps_of_the_cap)
{
    expect_below("a cap of 30, over the cap", worst_error(cap_error), 3e-7);
}
END_TEST

START_TEST(the_binary64_functions_are_within_a_few_ulps)
{
    rng r = {2};
    long double exp_error = 0, log_error = 0, sincos_error = 0;
    for (int i = 0; i < samples(); i++) {
        double x = uniform(&r, -700, 700), y = i % 2 ? exp(x) : uniform(&r, 0.5, 2), sine, cosine;
        double angle = uniform(&r, 0, i % 2 ? 0x1p22 : 7);
        exp_error = worse(exp_error, ulps(exp_f64(x), expl(x), 53));
        log_error = worse(log_error, ulps(log_f64(y), logl(y), 53));
        sincos_f64(angle, &sine, &cosine);
        sincos_error =
            worse(sincos_error, worse(fabsl(sine - sinl(angle)), fabsl(cosine - cosl(angle))));
    }
    expect_below("exp_f64, ulps", exp_error, 2);
    expect_below("log_f64, ulps", log_error, 4);
    expect_below("sincos_f64, absolute", sincos_error, 3e-16);
    ck_assert(f64_bits(log_f64(1)) == 0);
}
END_TEST

START_TEST(narrow_floats_round_to_nearest_even)
{
    for (uint16_t h = 0; h < 0x7bff; h++) {
        float low = f16_value(h), high = f16_value(h + 1), middle = (low + high) / 2;
        float want =
            h < 0x400 ? ldexpf(h, -24) : ldexpf((float)(0x400 | (h & 0x3ff)), (h >> 10) - 25);
        if (low != want || f16_round(low) != h || f16_round(-low) != (h | 0x8000) ||
            f16_round(middle) != h + (h & 1) || f16_round(nextafterf(middle, 0)) != h ||
            f16_round(nextafterf(middle, INFINITY)) != h + 1)
            ck_abort_msg("f16 %04x", h);
    }
    ck_assert(isinf(f16_value(0x7c00)) && isnan(f16_value(0x7e00)));
    ck_assert_uint_eq(bf16_round(f32_from_bits(0x3f808000)), 0x3f80);
    ck_assert_uint_eq(bf16_round(f32_from_bits(0x3f818000)), 0x3f82);
    ck_assert_uint_eq(bf16_round(f32_from_bits(0xffffffff)), 0x7fff);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, exp_f32_is_within_about_an_ulp);
    tcase_add_test(tests, exp2_cubic_is_closer_than_bf16_can_tell);
    tcase_add_test(tests, gelu_is_within_a_few_ulps_of_its_input);
    tcase_add_test(tests, tanh_is_within_a_few_ulps_of_1);
    tcase_add_test(tests, gates_are_within_a_few_ulps_of_their_input);
    tcase_add_test(tests, a_capped_logit_is_within_a_few_ulps_of_the_cap);
    tcase_add_test(tests, the_binary64_functions_are_within_a_few_ulps);
    tcase_add_test(tests, narrow_floats_round_to_nearest_even);
}
