/* Trials of routing, and of the experts with their sum. */
#include "engine/forward/trials/rig.h"

typedef enum { SPREAD, TIED, EXTREME } logit_kind;

/* The lower experts are favoured, so that some have many rows and some none. */
static expert_route *random_routes(trial_rig *r, experts_shape s, int32_t rows, bool renormalise,
                                   logit_kind kind, const float *gains)
{
    int32_t columns = s.count + s.shared;
    size_t n = (size_t)rows * (size_t)columns;
    float *logits = rig_floats(r, n, 6);
    for (size_t i = 0; i < n; i++) {
        logits[i] -= 3.0f * (float)(i % (size_t)columns) / (float)columns;
        logits[i] = kind == SPREAD ? logits[i] : truncf(logits[i] / 3);
    }
    if (kind == EXTREME) {
        logits[columns - 1] = NAN;
        logits[columns + 1] = 1e30f;
        logits[columns + 2] = INFINITY;
        logits[3 * columns - 1] = -INFINITY;
    }
    rig_input(r, "the router's logits", BY_ROW, logits, rows, columns);
    route_args a = {s, rows, rig_give(r, logits, n), .renormalise = renormalise};
    a.gains = gains;
    a.routes = rig_blank(r, (size_t)rows * (size_t)routes_per_row(s) * sizeof *a.routes);
    r->t->route(r->t, &a);
    return a.routes;
}

void try_route(trial_rig *r, int number)
{
    static const struct {
        experts_shape shape;
        int32_t rows;
        bool renormalise;
        logit_kind kind;
    } cases[] = {
        {{70, 8, .shared = true}, 5, true, EXTREME},
        {{9, 2, .shared = false}, 6, false, TIED},
        {{256, 8, .shared = true}, 37, true, SPREAD},
        {{3, 3, .shared = false}, 4, true, EXTREME},
        {{1, 1, .shared = true}, 2, false, SPREAD},
        {{128, 1, .shared = false}, 9, false, SPREAD},
        {{MAX_EXPERTS, MAX_CHOSEN_EXPERTS, .shared = true}, 3, false, TIED},
    };
    experts_shape s = cases[number].shape;
    int32_t rows = cases[number].rows;
    const float *gains =
        r->variant == EXPERT_GAINS ? random_input(r, "gains", BY_ALL, 1, s.count, 2) : NULL;
    const expert_route *routes =
        random_routes(r, s, rows, cases[number].renormalise, cases[number].kind, gains);
    rig_describe(r, "%d of %d experts, for %d rows", s.chosen, s.count, rows);
    record_floats(r, "the experts and their weights", (const float *)routes, rows,
                  2 * routes_per_row(s));
}

/* Those from `first`, up to `end`. */
static void run_experts(trial_rig *r, experts_args a, int32_t first, int32_t end)
{
    matrix gate_up = matrix_member(a.gate_up, first), down = matrix_member(a.down, first);
    gate_up.count = down.count = end - first;
    a.gate_up = &gate_up;
    a.down = &down;
    a.first_expert = first;
    r->t->experts(r->t, &a);
}

/* Biased experts have a gate rule too.
 *
 * With codes, a case is a format at a shape: the model's own at each quick shape, or else each of
 * the formats at one shape. Between them, the quick cases reach each of a GPU's tiles. It widens
 * any format for a large step, so the last has one matrix that it always widens. */
void try_experts(trial_rig *r, int number)
{
    static const struct {
        experts_shape shape;
        int32_t rows;
    } cases[EXPERT_SHAPES] = {
        {{4, 2, 784, 20, true}, 1},   {{3, 2, 40, 70, false}, 5},  {{3, 1, 280, 24, true}, 40},
        {{2, 2, 20, 18, false}, 150}, {{5, 3, 36, 264, false}, 3}, {{70, 8, 16, 16, true}, 19},
        {{4, 2, 192, 128, true}, 11},
    };
    static const weight_format widened = {CODES_INT4, .scales = SCALES_F32, .group = 16, .zero = 8};
    bool coded = r->variant & CODED_EXPERTS, ruled = r->variant & RULED;
    int shape = number % EXPERT_SHAPES;
    experts_shape s = cases[shape].shape;
    matrix gate_up = {.outputs = s.width, .inputs = s.hidden, .gated = true, .count = s.count};
    matrix down = {.outputs = s.hidden, .inputs = s.width, .count = s.count};
    const char *format = "plain";
    if (coded) {
        int codes = ruled ? MXFP4_FORMAT + 3 * number : number;
        format = fill_with_codes(r, &gate_up, codes);
        if (r->codes && number == QUICK_EXPERT_SHAPES - 1)
            r->codes = &widened;
        fill_with_codes(r, &down, codes);
    } else {
        gate_up = random_matrix(r, gate_up, false, false);
        down = random_matrix(r, down, false, false);
    }
    if (ruled) {
        gate_up.rule = tried_rule(r, number);
        gate_up.bias = random_input(r, NULL, BY_ALL, s.count, 2 * s.width, 1);
        down.bias = random_input(r, NULL, BY_ALL, s.count, s.hidden, 1);
    }
    experts_args a = {s, cases[shape].rows, .gate_up = &gate_up, .down = &down};
    rig_describe(r, "%s; %d rows, %d of %d experts, of %d by %d", format, a.n_rows, s.chosen,
                 s.count, s.hidden, s.width);
    a.routes = random_routes(r, s, a.n_rows, number % 2, SPREAD, NULL);
    a.in = plain_operand(r, a.n_rows, s.hidden);
    a.work = rig_blank(r, r->t->experts_work_bytes(r->t, s));
    a.results = random_input(r, NULL, BY_ROW, a.n_rows, s.chosen * s.hidden, 1);
    int32_t cut = number % 2 ? s.count / 2 : 0;
    run_experts(r, a, cut, s.count);
    if (cut)
        run_experts(r, a, 0, cut);
    record_floats(r, "the results", a.results, a.n_rows, s.chosen * s.hidden);

    mix_args sum = {s, a.n_rows, a.routes, a.results, .accumulate = number % 3 != 1};
    sum.shared = s.shared ? random_input(r, NULL, BY_ROW, a.n_rows, s.hidden, 4) : NULL;
    sum.out = random_input(r, NULL, BY_ROW, a.n_rows, s.hidden, 4);
    r->t->mix(r->t, &sum);
    record_floats(r, "their sum", sum.out, a.n_rows, s.hidden);
}
