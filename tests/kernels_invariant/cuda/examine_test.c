/* The self-test on a GPU that is wrong in some way: what it finds, and what it then allows. */
#include "engine/forward/selftest.h"
#include "kernels_invariant/cuda/check_codes.h"
#include "tests/kernels_invariant/cuda/shim_table.h"
#include "tests/support/support.h"

static VEC(kernel_finding) found;

static void keep(void *user, const kernel_finding *f)
{
    (void)user;
    vec_append(&found, f, 1);
}

static status self_test(device *d, const profile *p, diag *err)
{
    backend b = {.device = d, .profile = p, .set = &cuda_kernels};
    selftest_options quick = {.examiner = {.report = keep}, .head_dim = 64, .group = 1};
    found.n = 0;
    return selftest_run(&b, DTYPE_BF16, &quick, err);
}

/* Those that a model with no gates, DeltaNet or experts needs. */
static size_t count_trials(bool quantised)
{
    size_t count = 0;
    for (size_t i = 0; i < n_trials; i++)
        count += !trials[i].with && (quantised || !trials[i].quantised);
    return count;
}

static size_t count_failures(void)
{
    size_t count = 0;
    vec_foreach (const kernel_finding, f, &found)
        count += !finding_passed(f);
    return count;
}

static const struct {
    int rule, alternative;
} alternatives[] = {
    {RULE_UNDERFLOW, UNDERFLOW_SIGNED},
    {RULE_SUBNORMALS, SUBNORMALS_NORMALISED},
    {RULE_SUBNORMALS, SUBNORMALS_FLUSHED},
    {RULE_CARRY, CARRY_LOST},
    {RULE_CARRY, CARRY_WRAPS},
    {RULE_CARRY, CARRY_SATURATES},
};

START_TEST(another_corner_rule_is_named_and_a_profile_that_has_it_passes)
{
    diag err;
    int rule = alternatives[_i / 2].rule;
    device *d = open_shim(_i % 2 ? 80 : 90);
    profile row = *profile_of_gpu(d->capability);
    row.corners[rule] = alternatives[_i / 2].alternative;
    shim.fault = corner_rules[rule].alternatives[row.corners[rule]];

    status s = self_test(d, profile_of_gpu(d->capability), &err);
    const kernel_finding *step = &found.at[0];
    ck_assert(step->explained);
    for (int i = 0; i < CORNER_RULES; i++) {
        ck_assert_int_eq(step->corners[i].alternative, row.corners[i]);
        ck_assert(step->corners[i].cases > 0 && !step->corners[i].misfits);
    }
    if (rule == RULE_UNDERFLOW) {
        assert_ok(s);
        ck_assert_int_eq(step->zero_signs, step->corners[rule].cases);
    } else {
        assert_fails(s, ERR_CHECK_FAILED, "tensor-core step differs");
    }
    ck_assert_uint_eq(count_failures(), rule != RULE_UNDERFLOW);

    assert_ok(self_test(d, &row, &err));
    ck_assert(!count_failures() && !found.at[0].zero_signs);
    device_close(d);
}
END_TEST

START_TEST(a_step_that_fits_no_rules_blames_no_variant)
{
    diag err;
    shim.fault = "mma";
    device *d = open_shim(90);
    assert_fails(self_test(d, profile_named("hopper-1"), &err), ERR_CHECK_FAILED, "step differs");
    ck_assert_uint_eq(found.n, 1 + n_matmul_variants + count_trials(false));
    ck_assert(!found.at[0].explained && !((cuda_device *)d)->unfit_variants);
    device_close(d);
}
END_TEST

static const char *const wgmma_faults[] = {"wgmma", "stall"};

START_TEST(a_wgmma_variant_that_errs_or_stalls_is_dropped_and_reported)
{
    diag err;
    shim.fault = wgmma_faults[_i];
    cuda_table *t = open_tensor_table(90);
    assert_ok(self_test(t->base.device, t->base.profile, &err));
    ck_assert_uint_eq(found.n, 1 + n_matmul_variants + count_trials(false));
    for (size_t i = 0; i < n_matmul_variants; i++) {
        const matmul_variant *v = &matmul_variants[i];
        const kernel_finding *f = &found.at[1 + i];
        ck_assert_str_eq(f->kernel, v->name);
        ck_assert_int_eq(variant_is_usable(t, v), !v->wgmma);
        ck_assert_int_eq(f->differences > 0, v->wgmma && _i == 0);
        ck_assert_int_eq(f->stalled, v->wgmma && _i == 1);
        ck_assert(!f->stalled || strstr(f->failure, v->name));
    }
    assert_ok(device_finish(t->base.device, &err));
    close_with_device(t);
}
END_TEST

static const struct {
    int capability;
    const char *fault, *profile, *words;
} refusals[] = {
    {90, "flushed", "hopper-1", "on subnormal factors"},
    {90, "ldmatrix", "hopper-1", "mma-32x8-w2x1-d4-s4 differs"},
    {80, "", "hopper-1", "tensor-core step differs"},
    {90, "", "ampere-1", "tensor-core step differs"},
};

START_TEST(any_other_difference_refuses_the_profile_and_names_the_kernel)
{
    diag err;
    shim.fault = refusals[_i].fault;
    device *d = open_shim(refusals[_i].capability);
    assert_fails(self_test(d, profile_named(refusals[_i].profile), &err), ERR_CHECK_FAILED,
                 refusals[_i].words);
    ck_assert_str_eq(found.at[found.n - 1].kernel, "logprobs");
    device_close(d);
}
END_TEST

static status self_test_with_codes(cuda_table *t, diag *err)
{
    backend b = {.device = t->base.device, .profile = t->base.profile, .set = &cuda_kernels};
    selftest_options quick = {
        .examiner = {.report = keep}, .head_dim = 64, .group = 1, .quantised = true};
    found.n = 0;
    return selftest_run(&b, DTYPE_BF16, &quick, err);
}

START_TEST(a_quantised_model_has_each_variant_for_codes_examined)
{
    diag err;
    cuda_table *t = open_tensor_table(90);
    assert_ok(self_test_with_codes(t, &err));
    ck_assert_uint_eq(found.n, 1 + n_matmul_variants + n_coded_variants + count_trials(true));
    for (size_t i = 0; i < n_coded_variants; i++) {
        const kernel_finding *f = &found.at[1 + n_matmul_variants + i];
        ck_assert_str_eq(f->kernel, coded_variants[i].name);
        ck_assert(finding_passed(f));
        ck_assert_int_eq(f->cases, CHECKED_FORMATS - !variant_widens(&coded_variants[i]));
    }
    close_with_device(t);
}
END_TEST

START_TEST(a_variant_that_streams_codes_wrongly_is_dropped_and_the_matrices_are_widened)
{
    diag err;
    shim.fault = "bf16-fma";
    cuda_table *t = open_tensor_table(80);
    assert_ok(self_test_with_codes(t, &err));
    ck_assert_uint_eq(count_failures(), n_coded_variants - 1);
    vec_foreach (const kernel_finding, f, &found)
        ck_assert(finding_passed(f) || strstr(f->place, "of int4 codes"));
    matrix m = {checked_format(0, 3584), .outputs = 3584, .inputs = 3584};
    ck_assert(variant_widens(choose_coded_variant(t, &(matmul_args){.weights = &m, .n_rows = 1})));
    close_with_device(t);
}
END_TEST

static void (*true_norm)(kernel_table *, const norm_args *);

/* Spoils one value of the trial's own output, which is 300 wide. */
static void norm_with_a_wrong_value(kernel_table *t, const norm_args *a)
{
    true_norm(t, a);
    if (a->pick)
        t->device->ops->upload(t->device, (uint16_t *)a->out + tiled_index(300, 2, 77),
                               &(uint16_t){0x4123}, 2);
}

static status open_faulty(const profile *p, device *d, const kernel_limits *limits,
                          kernel_table **out, diag *err)
{
    TRY(cuda_kernels.open(p, d, limits, out, err));
    true_norm = (*out)->norm;
    (*out)->norm = norm_with_a_wrong_value;
    return OK;
}

START_TEST(one_wrong_value_in_an_operand_is_found_with_its_place_bits_and_inputs)
{
    diag err;
    backend b = {.device = open_shim(90),
                 .profile = profile_named("hopper-1"),
                 .set = &(kernel_set){.name = "faulty", .open = open_faulty}};
    selftest_options quick = {.examiner = {.report = keep}, .head_dim = 64, .group = 1};
    assert_fails(selftest_run(&b, DTYPE_BF16, &quick, &err), ERR_CHECK_FAILED,
                 "norm differs from the reference in 1 of 900 values, first at the output, row 2, "
                 "column 77 of case 0 (3 rows of 300): 41230000, not ");
    const kernel_finding *norm = &found.at[2];
    ck_assert(count_failures() == 1 && norm->n_operands == 2);
    const operand_bits *x = &norm->operands[0], *weight = &norm->operands[1];
    double squares = 0;
    for (int i = 0; i < x->n_words; i++)
        squares += pow(f32_from_bits(x->words[i]), 2);
    double value =
        f32_from_bits(x->words[77]) / sqrt(squares / 300) * f32_from_bits(weight->words[0]);
    ck_assert_double_eq_tol(f32_from_bits(norm->want) / value, 1, 0.005);
    backend_close(&b);
}
END_TEST

void add_tests(TCase *tests)
{
    /* Every rule takes the same code through the same memory. */
    tcase_add_loop_test(tests, another_corner_rule_is_named_and_a_profile_that_has_it_passes, 0,
                        brief() ? 2 : 2 * COUNT_OF(alternatives));
    tcase_add_test(tests, a_step_that_fits_no_rules_blames_no_variant);
    tcase_add_loop_test(tests, a_wgmma_variant_that_errs_or_stalls_is_dropped_and_reported, 0,
                        COUNT_OF(wgmma_faults));
    tcase_add_loop_test(tests, any_other_difference_refuses_the_profile_and_names_the_kernel, 0,
                        COUNT_OF(refusals));
    tcase_add_test(tests, a_quantised_model_has_each_variant_for_codes_examined);
    tcase_add_test(tests,
                   a_variant_that_streams_codes_wrongly_is_dropped_and_the_matrices_are_widened);
    tcase_add_test(tests, one_wrong_value_in_an_operand_is_found_with_its_place_bits_and_inputs);
}
