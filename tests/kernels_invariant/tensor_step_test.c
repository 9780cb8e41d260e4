#include "kernels_invariant/reference/tensor_step.h"

#include "base/file.h"
#include "base/mem.h"
#include "kernels_invariant/math/bits.h"
#include "tests/support/support.h"

/* Recorded on those GPUs by Khattak and Mikaitis (arXiv 2512.07004). */
static const struct {
    const char *file, *profile;
} recordings[] = {
    {"data/tensor-core/sm80_a100_bf16_normal.txt", "ampere-1"},
    {"data/tensor-core/sm89_rtx1000ada_bf16_normal.txt", "ampere-1"},
    {"data/tensor-core/sm90_h100_bf16_normal.txt", "hopper-1"},
    {"data/tensor-core/sm100_b200_bf16_normal.txt", "hopper-1"},
};

START_TEST(the_step_matches_every_case_recorded_on_a_gpu)
{
    diag err;
    buf text = {0};
    const profile *p = profile_named(recordings[_i].profile);
    assert_ok(file_read(shared_path(recordings[_i].file), 1 << 20, &text, &err));
    int cases = 0;
    for (char *at = text.at; at[strspn(at, "\n")]; cases++) {
        uint16_t operands[32];
        for (int i = 0; i < 2 * p->block; i++)
            operands[i] = (uint16_t)strtoul(at, &at, 16);
        float c = f32_from_bits((uint32_t)strtoul(at, &at, 16));
        uint32_t want = (uint32_t)strtoul(at, &at, 16);
        uint32_t got = f32_bits(tensor_step(p, operands, operands + p->block, p->block, c));
        if (got != want)
            ck_abort_msg("%s:%d: got %08x, want %08x", recordings[_i].file, cases + 1, got, want);
    }
    ck_assert_int_eq(cases, 5000);
    buf_free(&text);
}
END_TEST

#define FOUR(x) x, x, x, x
#define SIXTEEN(x) FOUR(x), FOUR(x), FOUR(x), FOUR(x)

/* The first three are what published models of Hopper predict; the rest follow from the rules. */
static const struct {
    uint16_t a[16], b[16];
    uint32_t c, d;
} corners[] = {
    {{0x9a00}, {0x1980}, 0, 0},
    {{SIXTEEN(0x3fff)}, {SIXTEEN(0x3fff)}, 0x3fffffff, 0x4283007f},
    {{0x0001, 0x3280}, {0x7e80, 0x3f80}, 0, 0x3c000000},
    {{0x7f80}, {0}, 0, 0x7fffffff},
    {{0x7f80}, {0x3f80}, 0xff800000, 0x7fffffff},
    {{0xff80}, {0x3f80}, 0x3f800000, 0xff800000},
    {{0x7f00}, {0x4000}, 0, 0x7f800000},
    {{0x8000}, {0x3f80}, 0x80000000, 0},
};

START_TEST(the_step_follows_the_corner_rules)
{
    float d = tensor_step(profile_named("hopper-1"), corners[_i].a, corners[_i].b, 16,
                          f32_from_bits(corners[_i].c));
    ck_assert_uint_eq(f32_bits(d), corners[_i].d);
}
END_TEST

void add_tests(TCase *tests)
{
    if (shared_path("data/tensor-core"))
        tcase_add_loop_test(tests, the_step_matches_every_case_recorded_on_a_gpu, 0,
                            COUNT_OF(recordings));
    tcase_add_loop_test(tests, the_step_follows_the_corner_rules, 0, COUNT_OF(corners));
}
