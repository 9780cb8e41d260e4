#include "app/eval/margin.h"

#include <math.h>

#include "base/json_read.h"

static void rank(double best[2], const json_t *logprob)
{
    double value = json_is_number(logprob) ? json_number_value(logprob) : -INFINITY;
    best[1] = fmax(best[1], fmin(best[0], value));
    best[0] = fmax(best[0], value);
}

float logprob_margin(json_t *alternatives)
{
    double best[2] = {-INFINITY, -INFINITY};
    for (size_t i = 0; i < json_array_size(alternatives); i++)
        rank(best, json_member(json_array_get(alternatives, i), "logprob"));
    const char *key;
    json_t *logprob;
    json_object_foreach (alternatives, key, logprob)
        rank(best, logprob);
    return (float)(best[0] - best[1]);
}
