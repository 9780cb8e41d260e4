/* The fast CUDA kernels, on the SIMT shim. */
#include <stdio.h>

#include "engine/forward/backend.h"
#include "kernels_fast/cuda/entries.h"
#include "kernels_invariant/cuda/check_codes.h"
#include "tests/kernels_fast/tolerance.h"
#include "tests/kernels_invariant/cuda/shim_table.h"
#include "tests/support/support.h"

static cuda_table *open_fast(int capability, int32_t head_dim, int32_t group)
{
    diag err;
    kernel_table *t = &open_table(capability, capability >= 90 ? "hopper-1" : "ampere-1",
                                  trial_limits(head_dim, group, 32))
                           ->base;
    assert_ok(cuda_fast_set.take_over(FAST_ALL, &t, &err));
    return (cuda_table *)t;
}

static split_choice forced;

static void forced_matmul(kernel_table *t, const matmul_args *a)
{
    int k_tiles = CEIL_DIV(a->weights->inputs, TILE);
    forced.variant->launch((cuda_table *)t, a, MIN(forced.ways, k_tiles));
}

/* Between them the cases have a gate, a bias, accumulation, and several tiles each way. */
START_TEST(each_matmul_variant_is_within_its_tolerance)
{
    static const struct {
        int number, ways;
    } cases[] = {{0, 2}, {2, MOST_K_WAYS}, {3, 1}, {6, 4}, {7, 3}, {10, 1}, {10, 3}, {11, 2}};
    cuda_table *t = open_fast(90, 64, 1);
    t->base.matmul = forced_matmul;
    double worst = 0;
    for (size_t v = 0; v < n_split_variants; v++) {
        ck_assert_ptr_nonnull(usable_twin(t, &split_variants[v]));
        for (size_t i = soaking() ? 0 : v % 2; i < COUNT_OF(cases); i += soaking() ? 1 : 2) {
            forced =
                (split_choice){&split_variants[v], MIN(cases[i].ways, split_variants[v].most_ways)};
            worst = fmax(
                worst, assert_close(&t->base, trial_named("matmul"), cases[i].number, DTYPE_BF16));
        }
    }
    ck_assert_uint_gt(t->base.device->wgmma_launches, 0);
    printf("cuda matmul: off by at most %.1e\n", worst);
    close_with_device(t);
}
END_TEST

/* A split leaves the gate to the second kernel. */
START_TEST(gate_rules_are_within_the_tolerance_whole_and_split)
{
    cuda_table *t = open_fast(90, 64, 1);
    t->base.matmul = forced_matmul;
    forced = (split_choice){&split_variants[_i / 2], 1 + _i % 2};
    assert_all_close(&t->base, trial_named("with gate rules"), DTYPE_BF16);
    close_with_device(t);
}
END_TEST

static int splits;

static void split_codes(kernel_table *table, const matmul_args *a)
{
    cuda_table *t = (cuda_table *)table;
    const matmul_variant *v =
        (a->weights->format.codes ? choose_coded_variant : choose_variant)(t, a);
    int stage = split_coded_variant.inputs_in_flight / split_coded_variant.stages;
    int stages = CEIL_DIV(a->weights->inputs, stage);
    if (stages > 1 && v->stages)
        launch_split_codes(t, a, 2 + splits++ % (stages - 1));
    else
        v->launch(t, v, a);
}

START_TEST(quantised_matmuls_are_within_the_tolerance_as_dispatched_and_split)
{
    cuda_table *t = open_fast(90, 64, 1);
    const trial *which = trial_named("quantised matmul");
    t->gpu->multiprocessors = 132;
    if (_i)
        t->base.matmul = split_codes;
    double worst = 0;
    for (int number = _i; number < which->cases; number += soaking() ? 1 : 3)
        worst = fmax(worst, assert_close(&t->base, which, number, DTYPE_BF16));
    printf("cuda quantised matmul: off by at most %.1e\n", worst);
    ck_assert(!_i || (splits > 20 && worst > 0));
    close_with_device(t);
}
END_TEST

static long launches;

static void as_dispatched(cuda_table *t, const matmul_variant *v, const matmul_args *a)
{
    (void)v;
    diag err;
    assert_ok(device_finish(t->base.device, &err));
    long before = shim_seen.kernels;
    t->base.matmul(&t->base, a);
    assert_ok(device_finish(t->base.device, &err));
    launches = shim_seen.kernels - before;
}

START_TEST(a_widened_matrix_is_split_only_if_the_partial_sums_fit_beside_it)
{
    cuda_table *t = open_fast(90, 64, 1);
    t->gpu->multiprocessors = 132;
    matmul_case c = {.outputs = 40, .rows = 3, .inputs = 8192};
    c.format = checked_format(CHECKED_FORMATS - 1, c.inputs);
    matmul_variant fast = {.launch = as_dispatched};
    ck_assert_int_gt(check_variant(t, &fast, c).differences, 0);
    ck_assert_int_eq(launches, 3);
    size_t room = t->scratch_bytes;
    t->scratch_bytes = (size_t)c.inputs * LINE_BYTES;
    ck_assert_int_eq(check_variant(t, &fast, c).differences, 0);
    ck_assert_int_eq(launches, 2);
    t->scratch_bytes = room;
    close_with_device(t);
}
END_TEST

static const struct {
    const char *trial;
    int capability, head_dim, group, multiprocessors;
} heads[] = {{"attention", 90, 64, 3, 132},
             {"attention", 86, 128, 1, 1},
             {"attention", 120, 64, 9, 4},
             {"gated attention", 86, 256, 1, 132}};

START_TEST(attention_is_within_its_tolerance)
{
    cuda_table *t = open_fast(heads[_i].capability, heads[_i].head_dim, heads[_i].group);
    t->gpu->multiprocessors = heads[_i].multiprocessors;
    printf("cuda %s: off by at most %.1e\n", heads[_i].trial,
           assert_all_close(&t->base, trial_named(heads[_i].trial), DTYPE_BF16));
    close_with_device(t);
}
END_TEST

/* The first case has both prefill and decode, and the second is cut in pieces. */
START_TEST(sinks_and_heads_of_512_are_within_the_tolerance)
{
    cuda_table *t = open_fast(86, _i ? 512 : 64, 1);
    const trial *which = trial_named("sinks");
    for (int number = 0; number < (soaking() ? which->cases : _i ? 1 : 2); number++)
        assert_close(&t->base, which, number, DTYPE_BF16);
    close_with_device(t);
}
END_TEST

START_TEST(one_table_serves_several_head_shapes_and_scales_in_turn)
{
    diag err;
    kernel_table *t = &open_table(90, "hopper-1", limits_for_shapes_in_turn())->base;
    assert_ok(cuda_fast_set.take_over(FAST_ALL, &t, &err));
    assert_serves_shapes_in_turn(t, within_tolerance);
    assert_all_close(t, trial_named("a given scale"), DTYPE_BF16);
    close_with_device((cuda_table *)t);
}
END_TEST

/* One sequence of 601 keys is cut in five, and with no room for partials is not cut at all. */
START_TEST(how_a_sequence_is_cut_changes_bits)
{
    cuda_table *t = open_fast(90, 64, 1);
    size_t room = t->scratch_bytes;
    buf cut = transcript_of(&t->base, trial_named("attention"), 1, DTYPE_BF16);
    t->scratch_bytes = 512;
    buf whole = transcript_of(&t->base, trial_named("attention"), 1, DTYPE_BF16);
    t->scratch_bytes = room;
    ck_assert_double_gt(error_between(cut, whole), 0);
    ck_assert_double_le(error_between(cut, whole), TOLERANCE_BF16);
    buf_free(&cut);
    buf_free(&whole);
    close_with_device(t);
}
END_TEST

static split_choice choice_for(const cuda_table *t, int32_t rows, matrix m)
{
    matmul_args a = {.weights = &m, .n_rows = rows};
    split_choice choice = choose_split(t, &a);
    ck_assert(choice.ways <= 1 || split_bytes(&a, choice.ways) <= t->scratch_bytes);
    return choice;
}

/* Qwen2.5-7B's matrices on an H100. */
START_TEST(k_is_split_only_where_tiles_are_too_few)
{
    const matrix down = {.outputs = 3584, .inputs = 18944};
    const matrix gate_up = {.outputs = 18944, .inputs = 3584, .gated = true};
    cuda_table *t = open_fast(90, 64, 1), h100 = *t;
    h100.gpu->multiprocessors = 132;
    h100.scratch_bytes = 64 << 20;
    ck_assert_ptr_null(choice_for(&h100, 1, down).variant); /* memory is the limit already */
    ck_assert_int_gt(choice_for(&h100, 64, down).ways, 1);
    ck_assert_int_gt(choice_for(&h100, 128, down).ways, 1);
    ck_assert_int_ne(choice_for(&h100, 64, down).variant->token_rows,
                     choice_for(&h100, 128, down).variant->token_rows);
    ck_assert_ptr_null(choice_for(&h100, 16384, down).variant);
    ck_assert_int_eq(choice_for(&h100, 4096, gate_up).ways, 1);
    h100.scratch_bytes = 1 << 20;
    ck_assert_ptr_null(choice_for(&h100, 64, down).variant);
    close_with_device(t);
}
END_TEST

static int coded_ways(const cuda_table *t, int32_t outputs, int32_t inputs, bool gated)
{
    matrix m = {checked_format(0, inputs), outputs, inputs, .gated = gated};
    matmul_args a = {.weights = &m, .n_rows = 1};
    return choose_coded_split(t, choose_coded_variant(t, &a), &a);
}

START_TEST(codes_are_split_only_in_a_narrow_matrix_and_by_a_variant_that_passed_its_check)
{
    cuda_table *t = open_fast(90, 64, 1);
    t->gpu->multiprocessors = 132;
    ck_assert_int_gt(coded_ways(t, 3584, 18944, false), 1);
    ck_assert_int_eq(coded_ways(t, 18944, 3584, true), 1);
    for (size_t i = 0; i < n_coded_variants; i++)
        if (strcmp(coded_variants[i].name, split_coded_variant.name) == 0)
            rule_out_coded_variant(t, &coded_variants[i]);
    ck_assert_int_eq(coded_ways(t, 3584, 18944, false), 1);
    close_with_device(t);
}
END_TEST

START_TEST(a_variant_that_failed_its_check_is_never_split)
{
    shim.fault = "wgmma";
    diag err;
    cuda_table *t = open_fast(90, 64, 1);
    profile rules = *t->base.profile;
    assert_ok(cuda_examine(&t->base, &(examiner){0}, &rules, &err));
    for (size_t v = 0; v < n_split_variants; v++)
        ck_assert_int_eq(usable_twin(t, &split_variants[v]) == NULL, split_variants[v].wgmma);
    close_with_device(t);
}
END_TEST

START_TEST(portable_1_on_a_gpu_is_refused)
{
    diag err;
    backend b;
    kernel_table *t;
    assert_ok(
        backend_open(&(backend_options){.device = "cuda", .fast = FAST_ALL}, DTYPE_F16, &b, &err));
    assert_fails(backend_open_table(&b, &small_limits, &t, &err), ERR_UNAVAILABLE,
                 "needs a bf16 checkpoint");
    backend_close(&b);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, each_matmul_variant_is_within_its_tolerance);
    tcase_add_loop_test(tests, quantised_matmuls_are_within_the_tolerance_as_dispatched_and_split,
                        0, 2);
    tcase_add_test(tests, a_widened_matrix_is_split_only_if_the_partial_sums_fit_beside_it);
    tcase_add_test(tests,
                   codes_are_split_only_in_a_narrow_matrix_and_by_a_variant_that_passed_its_check);
    tcase_add_loop_test(tests, attention_is_within_its_tolerance, 0, COUNT_OF(heads));
    tcase_add_test(tests, one_table_serves_several_head_shapes_and_scales_in_turn);
    tcase_add_loop_test(tests, sinks_and_heads_of_512_are_within_the_tolerance, 0, 2);
    tcase_add_loop_test(tests, gate_rules_are_within_the_tolerance_whole_and_split, 0, 4);
    tcase_add_test(tests, how_a_sequence_is_cut_changes_bits);
    tcase_add_test(tests, k_is_split_only_where_tiles_are_too_few);
    tcase_add_test(tests, a_variant_that_failed_its_check_is_never_split);
    tcase_add_test(tests, portable_1_on_a_gpu_is_refused);
}
