/* The statistics of an experiment. Each gives NaN where it is not defined. */
#pragma once

#include "base/mem.h"

typedef VEC(double) sample;

/* Adds `value` unless it is NaN. */
void sample_add(sample *s, double value);

double sample_mean(const sample *s);

/* For q from 0 to 1, interpolating between neighbours. Sorts the sample. */
double sample_quantile(sample *s, double q);

/* Half the width of Student's 95% interval for the mean. */
double sample_margin(const sample *s);

/* Of two samples of one size. The second ranks them, with ties sharing their mean rank. */
double pearson(const sample *x, const sample *y);
double spearman(const sample *x, const sample *y);
