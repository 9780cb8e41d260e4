/* Routing, the experts, and their weighted sum. */
#include "kernels_invariant/reference/entries.h"

/* By logit, with ties to the lower id. */
static bool is_chosen(experts_shape s, const float *logits, int32_t expert)
{
    int32_t better = 0;
    for (int32_t e = 0; e < s.count; e++)
        better += logits[e] > logits[expert] || (logits[e] == logits[expert] && e < expert);
    return better < s.chosen;
}

static void route_row(const route_args *a, const float *raw, float limit, expert_route *out)
{
    experts_shape s = a->shape;
    float logits[MAX_EXPERTS + 1] = {0}, peak = -INFINITY, sum = 0.0f;
    bool has_nan = false;
    for (int32_t e = 0; e < s.count + s.shared; e++) {
        has_nan |= isnan(raw[e]);
        logits[e] = saturate_to(raw[e], limit);
    }
    for (int32_t e = 0; e < s.count; e++)
        peak = MAX(peak, logits[e]);
    for (int32_t e = 0, n = 0; e < s.count; e++) {
        float weight = exp_f32(logits[e] - peak);
        bool chosen = is_chosen(s, logits, e);
        if (chosen)
            out[n++] = (expert_route){e, weight};
        if (chosen || !a->renormalise)
            sum += weight;
    }
    for (int32_t j = 0; j < s.chosen; j++)
        out[j].weight = out[j].weight / sum * (a->gains ? a->gains[out[j].expert] : 1.0f);
    if (s.shared)
        out[s.chosen] = (expert_route){s.count, sigmoid_gate(logits[s.count], 1.0f)};
    for (int32_t j = 0; has_nan && j < routes_per_row(s); j++)
        out[j].weight = NAN;
}

void reference_route(kernel_table *t, const route_args *a)
{
    for (size_t row = 0; row < (size_t)a->n_rows; row++)
        route_row(a, a->logits + row * (size_t)(a->shape.count + a->shape.shared),
                  t->profile->limit, a->routes + row * (size_t)routes_per_row(a->shape));
}

size_t reference_experts_work_bytes(const kernel_table *t, experts_shape shape)
{
    (void)t;
    return (size_t)shape.width * sizeof(float);
}

void reference_experts(kernel_table *t, const experts_args *a)
{
    size_t hidden = (size_t)a->shape.hidden, chosen = (size_t)a->shape.chosen;
    for (size_t row = 0; row < (size_t)a->n_rows; row++)
        for (size_t j = 0; j < chosen; j++) {
            int32_t e = a->routes[row * routes_per_row(a->shape) + j].expert - a->first_expert;
            if (e < 0 || e >= a->down->count)
                continue;
            matrix gate_up = matrix_member(a->gate_up, e), down = matrix_member(a->down, e);
            const float *x = (const float *)a->in + row * hidden;
            float *result = a->results + (row * chosen + j) * hidden;
            reference_matmul(t, &(matmul_args){&gate_up, 1, x, a->work, false});
            reference_matmul(t, &(matmul_args){&down, 1, a->work, result, false});
        }
}

void reference_mix(kernel_table *t, const mix_args *a)
{
    (void)t;
    size_t hidden = (size_t)a->shape.hidden, chosen = (size_t)a->shape.chosen;
    for (size_t row = 0; row < (size_t)a->n_rows; row++) {
        const expert_route *routes = a->routes + row * (size_t)routes_per_row(a->shape);
        for (size_t i = 0; i < hidden; i++) {
            float y = 0.0f, *out = &a->out[row * hidden + i];
            for (size_t j = 0; j < chosen; j++)
                y = fmaf(routes[j].weight, a->results[(row * chosen + j) * hidden + i], y);
            if (a->shape.shared)
                y = fmaf(routes[chosen].weight, a->shared[row * hidden + i], y);
            *out = a->accumulate ? *out + y : y;
        }
    }
}
