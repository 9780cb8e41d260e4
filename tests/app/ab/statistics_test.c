#include <math.h>

#include "app/eval/statistics.h"
#include "tests/support/support.h"

#define SAMPLE(...) (&(sample){(double[]){__VA_ARGS__}, COUNT_OF(((double[]){__VA_ARGS__})), 0})

START_TEST(quantiles_interpolate)
{
    ck_assert_double_eq(sample_quantile(SAMPLE(40, 10, 30, 20), 0.5), 25);
    ck_assert_double_eq(sample_quantile(SAMPLE(40, 10, 30, 20), 1), 40);
    ck_assert_double_eq(sample_quantile(SAMPLE(7), 0.99), 7);
    ck_assert_double_nan(sample_quantile(&(sample){0}, 0.5));
}
END_TEST

START_TEST(a_constant_has_no_correlation)
{
    ck_assert_double_nan(pearson(SAMPLE(1, 2, 3), SAMPLE(0.1, 0.1, 0.1)));
    ck_assert_double_nan(spearman(SAMPLE(1), SAMPLE(5)));
}
END_TEST

START_TEST(ties_share_their_rank)
{
    /* The ranks are 1 2 3 4 and 1.5 1.5 3 4. */
    ck_assert_double_eq_tol(spearman(SAMPLE(1, 5, 9, 99), SAMPLE(0, 0, 1, 50)), sqrt(0.9), 1e-12);
}
END_TEST

/* Student's density, integrated from 0 to t by the midpoint rule. */
static double student_mass(double t, double freedom)
{
    enum { SLICES = 2000 };
    double sum = 0;
    for (int i = 0; i < SLICES; i++)
        sum += pow(1 + pow(t * (i + 0.5) / SLICES, 2) / freedom, -(freedom + 1) / 2);
    return sum * t / SLICES * exp(lgamma((freedom + 1) / 2) - lgamma(freedom / 2)) /
           sqrt(freedom * M_PI);
}

START_TEST(the_interval_holds_95_percent_at_every_size)
{
    sample s = {0};
    sample_add(&s, 1);
    sample_add(&s, NAN);
    ck_assert_double_nan(sample_margin(&s));
    while (s.n < 60) {
        sample_add(&s, 0); /* a one among zeros has a standard error of 1 / n */
        double n = (double)s.n;
        ck_assert_double_eq_tol(2 * student_mass(sample_margin(&s) * n, n - 1), 0.95, 1e-4);
    }
    vec_free(&s);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, quantiles_interpolate);
    tcase_add_test(tests, a_constant_has_no_correlation);
    tcase_add_test(tests, ties_share_their_rank);
    tcase_add_test(tests, the_interval_holds_95_percent_at_every_size);
}
