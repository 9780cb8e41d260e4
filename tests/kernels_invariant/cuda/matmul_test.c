/* The tensor profiles' matmul variants, and their dispatch. */
#include "base/random.h"
#include "engine/forward/selftest.h"
#include "tests/kernels_invariant/cuda/shim_table.h"
#include "tests/support/support.h"

static const int capabilities[] = {80, 90};

static matmul_case ragged_case(const matmul_variant *v, int number, rng *r)
{
    /* Each side is just under, at or just over a whole number of tiles. */
    matmul_case c = {.outputs = v->weight_rows * rng_between(r, 1, 2) + rng_between(r, -9, 9),
                     .rows = number % 2 ? v->token_rows + rng_between(r, -1, 9)
                                        : rng_between(r, 1, v->token_rows),
                     .inputs = rng_between(r, 1, number < 3 ? v->inputs_in_flight + 128 : 130),
                     .gated = number % 3 == 1,
                     .accumulate = number % 3 == 2,
                     .biased = number / 3 % 2,
                     .gate = (gate_function)rng_between(r, GATE_SILU, GATE_CLAMPED)};
    return c;
}

static void assert_matches(cuda_table *t, const matmul_variant *v, matmul_case c)
{
    kernel_finding f = check_variant(t, v, c);
    ck_assert_msg(finding_passed(&f) && f.values && !f.zero_signs, "%s: %s", v->name, f.place);
}

START_TEST(every_variant_matches_the_reference_on_ragged_shapes)
{
    rng r = {(uint64_t)_i};
    cuda_table *t = open_tensor_table(capabilities[_i]);
    for (size_t i = 0; i < n_matmul_variants; i++) {
        const matmul_variant *v = &matmul_variants[i];
        ck_assert_int_eq(variant_is_usable(t, v), capabilities[_i] == 90 || !v->wgmma);
        for (int n = 0; variant_is_usable(t, v) && n < (soaking() ? 120 : 6); n++) {
            matmul_case c = ragged_case(v, n, &r);
            shim.reversed = rng_next(&r) & 1;
            assert_matches(t, v, c);
        }
    }
    close_with_device(t);
}
END_TEST

START_TEST(tiles_are_all_visited_across_a_band_edge)
{
    cuda_table *t = open_tensor_table(90);
    for (const matmul_variant *v = matmul_variants; v < matmul_variants + n_matmul_variants; v++) {
        matmul_case c = {.outputs = 2048 + 300, .rows = v->token_rows + 1, .inputs = 8};
        if (v->token_rows <= 64 || v->cluster > 1)
            assert_matches(t, v, c);
    }
    close_with_device(t);
}
END_TEST

static const matmul_variant *choice(const cuda_table *t, int outputs, bool gated, int rows)
{
    matrix m = {.outputs = outputs, .inputs = 3584, .gated = gated};
    return choose_variant(t, &(matmul_args){.weights = &m, .n_rows = rows});
}

START_TEST(dispatch_streams_small_batches_and_tiles_large_ones)
{
    cuda_table *t = open_tensor_table(90);
    t->gpu->multiprocessors = 132;
    ck_assert_int_eq(choice(t, 3584, false, 1)->token_rows, 8);
    ck_assert_int_le(choice(t, 3584, false, 32)->weight_rows, 32);
    ck_assert_int_eq(choice(t, 18944, true, 32)->token_rows, 32);
    ck_assert_int_eq(choice(t, 18944, true, 8192)->cluster, 2);
    ck_assert_str_eq(choice(t, 3584, false, 128)->name, "wgmma-64x64-s7-c2");
    ck_assert_str_eq(choice(t, 3584, false, 256)->name, "wgmma-64x128-s9-c2");
    close_with_device(t);
}
END_TEST

START_TEST(a_gpu_with_little_shared_memory_uses_the_variants_that_fit)
{
    cuda_table *t = open_tensor_table(86);
    const matmul_variant *v = choice(t, 18944, true, 8192);
    ck_assert_int_eq(v->token_rows, 128);
    ck_assert_int_le(v->shared_bytes, 99 << 10);
    close_with_device(t);
}
END_TEST

/* The MLPs of Gemma 4's 31B in NVFP4, and of Devstral Small 2 in FP8 with one scale. */
START_TEST(published_quantised_mlps_stream_in_decode_and_are_widened_for_wgmma)
{
    static const matrix matrices[] = {
        {{CODES_E2M1, .scales = SCALES_E4M3_TIMES, .group = 16}, 21504, 5376, .gated = true},
        {{CODES_E2M1, .scales = SCALES_E4M3_TIMES, .group = 16}, 5376, .inputs = 21504},
        {{CODES_E4M3, .scales = SCALES_F32, .group = 5120}, 32768, 5120, .gated = true},
        {{CODES_E4M3, .scales = SCALES_F32, .group = 32768}, 5120, .inputs = 32768},
    };
    cuda_table *t = open_tensor_table(_i ? 86 : 90);
    t->gpu->multiprocessors = _i ? 84 : 132;
    for (size_t i = 0; i < COUNT_OF(matrices); i++) {
        matrix m = matrices[i];
        m.format.groups = m.inputs / m.format.group;
        ck_assert(!variant_widens(choose_coded_variant(t, &(matmul_args){&m, .n_rows = 1})));
        ck_assert(!variant_widens(choose_coded_variant(t, &(matmul_args){&m, .n_rows = 32})));
        ck_assert(_i ||
                  variant_widens(choose_coded_variant(t, &(matmul_args){&m, .n_rows = 4096})));
    }
    close_with_device(t);
}
END_TEST

START_TEST(a_head_size_with_no_kernel_is_refused_by_name)
{
    diag err;
    cuda_table *t = open_table(90, "hopper-1", trial_limits(128, 1, 32));
    assert_ok(t->base.check_shape(&t->base, (head_shape){2, 1, 64}, &err));
    assert_fails(t->base.check_shape(&t->base, (head_shape){2, 1, 96}, &err), ERR_BAD_MODEL,
                 "head_dim of 64, 128, 256 or 512, and this model's is 96");
    backend b = {.device = t->base.device, .profile = t->base.profile, .set = &cuda_kernels};
    assert_fails(
        selftest_run(&b, DTYPE_BF16, &(selftest_options){.head_dim = 96, .group = 1}, &err),
        ERR_BAD_MODEL, "head_dim of 64, 128, 256 or 512, and this model's is 96");
    close_with_device(t);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_variant_matches_the_reference_on_ragged_shapes, 0,
                        COUNT_OF(capabilities));
    tcase_add_test(tests, tiles_are_all_visited_across_a_band_edge);
    tcase_add_test(tests, dispatch_streams_small_batches_and_tiles_large_ones);
    tcase_add_test(tests, a_gpu_with_little_shared_memory_uses_the_variants_that_fit);
    tcase_add_loop_test(tests, published_quantised_mlps_stream_in_decode_and_are_widened_for_wgmma,
                        0, 2);
    tcase_add_test(tests, a_head_size_with_no_kernel_is_refused_by_name);
}
