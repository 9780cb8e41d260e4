/* Trials of gate rules: in a plain matrix, and by themselves. */
#include "engine/forward/trials/rig.h"

static const char *const names[] = {
    [GATE_SILU] = "SiLU", [GATE_GELU] = "GELU", [GATE_CLAMPED] = "clamped"};

static gate_rule rule_with(gate_function function)
{
    return function == GATE_CLAMPED ? (gate_rule){function, 0.7f, 1.702f}
                                    : (gate_rule){.function = function};
}

gate_rule tried_rule(const trial_rig *r, int number)
{
    return rule_with(r->gate != GATE_SILU ? r->gate : number % 2 ? GATE_GELU : GATE_CLAMPED);
}

void try_gate_rules(trial_rig *r, int number)
{
    static const struct {
        int32_t rows, outputs, inputs;
    } shapes[] = {{1, 40, 300},  {7, 35, 72},  {3, 33, 64},
                  {17, 50, 264}, {65, 18, 72}, {133, 20, 34}};
    matrix m = {.outputs = shapes[number].outputs,
                .inputs = shapes[number].inputs,
                .gated = true,
                .rule = tried_rule(r, number)};
    m = random_matrix(r, m, number % 3 == 1, true);
    rig_describe(r, "%d rows, %d inputs and %d outputs, %s", shapes[number].rows, m.inputs,
                 m.outputs, names[m.rule.function]);
    run_matmul(r, &m, shapes[number].rows, false);
}

void try_activate_gate(trial_rig *r, int number)
{
    static const struct {
        int32_t rows, width;
    } shapes[] = {{3, 300}, {19, 7}, {19, 1031}};
    activate_args a = {shapes[number / 3].rows, shapes[number / 3].width, ACTIVATION_GATE,
                       .rule = rule_with((gate_function)(number % 3))};
    a.in = number / 3 == 1 ? extreme_input(r, "gate and up", a.n_rows, 2 * a.width, 1)
                           : random_input(r, "gate and up", BY_ROW, a.n_rows, 2 * a.width, 6);
    a.out = rig_blank(r, r->t->operand_bytes(a.n_rows, a.width));
    rig_describe(r, "%d rows of %d, %s", a.n_rows, a.width, names[a.rule.function]);
    r->t->activate(r->t, &a);
    record_operand(r, a.out, a.n_rows, a.width);
}
