#include "kernels_invariant/cuda/check.h"

#include <stdio.h>

#include "kernels_invariant/cuda/check_codes.h"
#include "kernels_invariant/cuda/check_values.h"

typedef struct {
    cuda_table *t;
    const examiner *examiner;
    const profile *rules;
    const matmul_variant *variant;
} subject;

static status compare_steps(void *context, kernel_finding *f, diag *err)
{
    const subject *s = context;
    return cuda_check_steps(s->t, s->examiner->step_cases, f, err);
}

/* Between them the cases go round the ring of stages, cross a tile's edge in each direction, use
 * each epilogue and gate rule, and give a resident block a second tile. */
static status compare_variant(void *context, kernel_finding *f, diag *err)
{
    const subject *s = context;
    const matmul_variant *v = s->variant;
    int32_t blocks = v->wgmma ? 2 * s->t->gpu->multiprocessors + 1 : 3;
    const matmul_case cases[] = {
        {.outputs = v->weight_rows + 5,
         .rows = v->token_rows + 3,
         .inputs = v->inputs_in_flight + 83,
         .biased = true,
         .accumulate = true},
        {.outputs = v->weight_rows / 2 - 3, .rows = v->token_rows - 1, .inputs = 40, .gated = true},
        {.outputs = 9, .rows = v->token_rows, .inputs = 16, .gated = true, .gate = GATE_GELU},
        {.outputs = 9,
         .rows = v->token_rows,
         .inputs = 16,
         .gated = true,
         .biased = true,
         .gate = GATE_CLAMPED},
        {.outputs = 2 * STEP_FAMILIES, .rows = 2 * STEP_FAMILIES, .inputs = 48, .extreme = true},
        {.outputs = blocks * v->weight_rows, .rows = 2, .inputs = 16},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        TRY(cuda_check_matmul(s->t, s->rules, v, &cases[i], f, err));
    return OK;
}

/* Each format fills a stage and starts the next. The first three also go round the ring, and cross
 * a tile's edge in each direction. */
static status compare_coded_variant(void *context, kernel_finding *f, diag *err)
{
    const subject *s = context;
    const matmul_variant *v = s->variant;
    for (int i = 0; i < CHECKED_FORMATS; i++) {
        matmul_case c = {.outputs = v->weight_rows - 3,
                         .rows = v->token_rows,
                         .inputs = v->inputs_in_flight / MAX(v->stages, 1) + 19,
                         .gated = i >= 4 && i <= 6,
                         .gate = i == 4   ? GATE_GELU
                                 : i == 5 ? GATE_CLAMPED
                                          : GATE_SILU};
        if (i < 3)
            c = (matmul_case){.outputs = v->weight_rows + 5,
                              .rows = v->token_rows + 3,
                              .inputs = v->inputs_in_flight + 83,
                              .biased = i == 0,
                              .accumulate = i == 0};
        c.format = checked_format(i, c.inputs);
        matrix m = {c.format, c.outputs, c.inputs, .gated = c.gated};
        if (coded_variant_is_usable(s->t, v, &m))
            TRY(cuda_check_matmul(s->t, s->rules, v, &c, f, err));
    }
    return OK;
}

/* Where one that streams fails, its matrices are widened instead. */
static status examine_coded_variants(subject *s, bool understood, diag *err)
{
    for (const matmul_variant *v = coded_variants; v < coded_variants + n_coded_variants; v++) {
        if (coded_variant_is_ruled_out(s->t, v))
            continue;
        s->variant = v;
        kernel_finding f = {.optional = !variant_widens(v)};
        snprintf(f.kernel, sizeof f.kernel, "%s", v->name);
        TRY(examine_kernel(s->examiner, s->t->base.device, compare_coded_variant, s, &f, err));
        if (f.stalled || f.crashed || (f.differences && understood))
            rule_out_coded_variant(s->t, v);
    }
    return OK;
}

status cuda_examine(kernel_table *table, const examiner *e, profile *rules, diag *err)
{
    if (!uses_tiles(table))
        return OK;
    subject s = {(cuda_table *)table, e, rules, NULL};
    kernel_finding f = {.kernel = "tensor-core step"};
    TRY(examine_kernel(e, table->device, compare_steps, &s, &f, err));
    /* Unless the step is understood, that a variant differs says nothing against it. */
    bool understood = f.explained;
    for (int rule = 0; understood && rule < CORNER_RULES; rule++)
        rules->corners[rule] = f.corners[rule].alternative;

    for (const matmul_variant *v = matmul_variants; v < matmul_variants + n_matmul_variants; v++) {
        if (!variant_is_usable(s.t, v))
            continue;
        s.variant = v;
        f = (kernel_finding){.optional = v->wgmma};
        snprintf(f.kernel, sizeof f.kernel, "%s", v->name);
        if (examine_kernel(e, table->device, compare_variant, &s, &f, err) != OK)
            return !f.crashed || !v->wgmma
                       ? err->code
                       : diag_prefix(err,
                                     "a wgmma kernel failed, and --isa cuda-mma does without them");
        if (f.stalled || f.crashed || (f.differences && understood))
            rule_out_variant(s.t, v);
    }
    return table->limits.coded_weights ? examine_coded_variants(&s, understood, err) : OK;
}
