#include "kernels_invariant/cuda/check.h"

#include "kernels_invariant/cuda/check_values.h"
#include "kernels_invariant/reference/tensor_step.h"

enum { STEP_CASES = 8 * STEP_FAMILIES, STEPS_IN_CASE = 16 * 8 };

static status compare_steps(const profile *p, const step_case *cases, diag *err)
{
    for (int i = 0; i < STEP_CASES * STEPS_IN_CASE; i++) {
        const step_case *c = &cases[i / STEPS_IN_CASE];
        int row = i / 8 % 16, column = i % 8;
        uint32_t got = f32_bits(c->d[row][column]);
        uint32_t want = f32_bits(tensor_chain(p, c->a[row], c->b[column], 16, c->c[row][column]));
        if (got != want)
            return diag_set(err, ERR_CHECK_FAILED,
                            "the tensor-core step gives %08x on %s, and the reference gives %08x",
                            got, family_name(i / STEPS_IN_CASE % STEP_FAMILIES), want);
    }
    return OK;
}

static status check_steps(cuda_table *t, diag *err)
{
    device *d = t->base.device;
    rng r = {1};
    step_case *cases = mem_new(STEP_CASES, sizeof *cases);
    for (int i = 0; i < STEP_CASES; i++)
        fill_step_case(&cases[i], i % STEP_FAMILIES, &r);
    d->ops->upload(d, t->scratch, cases, STEP_CASES * sizeof *cases);
    cuda_run_steps(t, t->scratch, STEP_CASES);
    d->ops->download(d, cases, t->scratch, STEP_CASES * sizeof *cases);
    status result = device_finish(d, err);
    if (result == OK)
        result = compare_steps(t->base.profile, cases, err);
    free(cases);
    t->checks[t->n_checks++] =
        (cuda_check){"tensor-core step", STEP_CASES * STEPS_IN_CASE, result == OK};
    return result;
}

/* Between them the cases go round the ring of stages, cross a tile's edge in each direction, use
 * each epilogue, and give a resident block a second tile. */
static status check_variant(cuda_table *t, const matmul_variant *v, diag *err)
{
    int32_t blocks = v->wgmma ? 2 * t->gpu->multiprocessors + 1 : 3;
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
    status result = OK;
    for (size_t i = 0; i < COUNT_OF(cases) && result == OK; i++)
        result = cuda_check_matmul(t, v, &cases[i], err);
    t->checks[t->n_checks++] = (cuda_check){v->name, COUNT_OF(cases), result == OK};
    return result;
}

status cuda_check_tensor_cores(cuda_table *t, bool with_wgmma, diag *err)
{
    TRY(check_steps(t, err));
    for (size_t i = 0; i < n_matmul_variants; i++) {
        const matmul_variant *v = &matmul_variants[i];
        if (!variant_fits(v, t->gpu) || (v->wgmma && !with_wgmma))
            continue;
        status result = check_variant(t, v, err);
        if (result == OK)
            t->usable_variants |= (uint64_t)1 << i;
        else if (!v->wgmma)
            return result;
        else if (result != ERR_CHECK_FAILED) /* it took the device down with it */
            return diag_prefix(err, "a wgmma kernel failed, and --isa %s does without them",
                               cuda_mma_kernels.name);
    }
    return OK;
}
