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

void ask_for_margins(json_t *body, bool converses)
{
    if (json_member(body, "logprobs") || json_member(body, "top_logprobs") ||
        json_is_true(json_member(body, "echo")))
        return;
    if (converses)
        json_object_set_new(body, "logprobs", json_true());
    json_object_set_new(body, converses ? "top_logprobs" : "logprobs", json_integer(2));
}
