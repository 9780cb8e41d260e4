#include "kernels_invariant/cuda/check.h"

#include <stdio.h>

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
 * each epilogue, and give a resident block a second tile. */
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
        {.outputs = 2 * STEP_FAMILIES, .rows = 2 * STEP_FAMILIES, .inputs = 48, .extreme = true},
        {.outputs = blocks * v->weight_rows, .rows = 2, .inputs = 16},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        TRY(cuda_check_matmul(s->t, s->rules, v, &cases[i], f, err));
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
    return OK;
}
