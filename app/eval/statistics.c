#include "app/eval/statistics.h"

#include <math.h>

void sample_add(sample *s, double value)
{
    if (!isnan(value))
        vec_push(s, value);
}

/* From the first value, so that the mean of equal values is exactly that value. */
double sample_mean(const sample *s)
{
    double sum = 0;
    for (size_t i = 0; i < s->n; i++)
        sum += s->at[i] - s->at[0];
    return s->n ? s->at[0] + sum / (double)s->n : NAN;
}

static int rising(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double sample_quantile(sample *s, double q)
{
    if (!s->n)
        return NAN;
    qsort(s->at, s->n, sizeof *s->at, rising);
    double place = q * (double)(s->n - 1);
    size_t below = (size_t)place, above = MIN(below + 1, s->n - 1);
    return s->at[below] + (place - (double)below) * (s->at[above] - s->at[below]);
}

static double sum_of_products(const sample *x, const sample *y)
{
    double mean_x = sample_mean(x), mean_y = sample_mean(y), sum = 0;
    for (size_t i = 0; i < x->n; i++)
        sum += (x->at[i] - mean_x) * (y->at[i] - mean_y);
    return sum;
}

/* The 97.5th percentile. Past the table, the Cornish-Fisher series is within 0.001. */
static double student(size_t freedom)
{
    static const double first[] = {12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365};
    if (freedom <= COUNT_OF(first))
        return first[freedom - 1];
    double n = (double)freedom;
    return 1.959964 + (2.372272 + (2.822499 + 2.555850 / n) / n) / n;
}

double sample_margin(const sample *s)
{
    if (s->n < 2)
        return NAN;
    return student(s->n - 1) * sqrt(sum_of_products(s, s) / (double)(s->n - 1) / (double)s->n);
}

double pearson(const sample *x, const sample *y)
{
    double spread = sqrt(sum_of_products(x, x) * sum_of_products(y, y));
    return spread > 0 ? sum_of_products(x, y) / spread : NAN;
}

/* Quadratic, which is nothing for one value a tier. */
static sample ranks_of(const sample *s)
{
    sample ranks = {0};
    for (size_t i = 0; i < s->n; i++) {
        double rank = 0;
        for (size_t j = 0; j < s->n; j++)
            rank += s->at[j] < s->at[i] ? 1 : s->at[j] == s->at[i] ? 0.5 : 0;
        vec_push(&ranks, rank);
    }
    return ranks;
}

double spearman(const sample *x, const sample *y)
{
    sample rank_x = ranks_of(x), rank_y = ranks_of(y);
    double r = pearson(&rank_x, &rank_y);
    vec_free(&rank_x);
    vec_free(&rank_y);
    return r;
}
