#include "kernels_invariant/reference/tensor_step.h"

#include <stdio.h>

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

/* Returns how many lines of `pairs` products there were. */
static int check_lines(const char *path, char *at, const profile *p, int pairs)
{
    int cases = 0;
    for (; at[strspn(at, "\n")]; cases++) {
        uint16_t operands[32];
        for (int i = 0; i < 2 * pairs; i++)
            operands[i] = (uint16_t)strtoul(at, &at, 16);
        float c = f32_from_bits((uint32_t)strtoul(at, &at, 16));
        float want = f32_from_bits((uint32_t)strtoul(at, &at, 16));
        float got = tensor_chain(p, operands, operands + pairs, (size_t)pairs, c);
        if (got != want && !(isnan(got) && isnan(want)))
            ck_abort_msg("%s, case %d: got %08x, want %08x", path, cases + 1, f32_bits(got),
                         f32_bits(want));
    }
    return cases;
}

START_TEST(the_step_matches_every_case_recorded_on_a_gpu)
{
    diag err;
    buf text = {0};
    const profile *p = profile_named(recordings[_i].profile);
    assert_ok(file_read(shared_path(recordings[_i].file), 1 << 20, &text, &err));
    ck_assert_int_eq(check_lines(recordings[_i].file, text.at, p, p->block), 5000);
    buf_free(&text);
}
END_TEST

/* The files of `verbatim selftest --record`, whose first line is "# PROFILE GPU". */
static const char *own_folder;
static str_list own_recordings;

START_TEST(the_step_matches_the_projects_own_recordings)
{
    diag err;
    buf text = {0};
    char name[32], *path = str_format("%s/%s", own_folder, own_recordings.at[_i]);
    assert_ok(file_read(path, 4 << 20, &text, &err));
    ck_assert(sscanf(buf_span(&text).at, "# %31s", name) == 1 && profile_named(name));
    ck_assert_msg(getenv("VERBATIM_RECORDINGS") || !strstr(text.at, "shim"), "%s is not from a GPU",
                  path);
    ck_assert_int_gt(check_lines(path, strchr(text.at, '\n'), profile_named(name), 16), 10000);
    buf_free(&text);
    free(path);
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

/* Worked out by hand. */
static const struct {
    int rule, alternative, corner;
    bool negated;
    uint32_t d;
} alternatives[] = {
    {RULE_UNDERFLOW, UNDERFLOW_SIGNED, 0, false, 0x80000000},
    /* 2^-7 + 2^-26: a subnormal that counts as 2^-126 puts the second term out of reach. */
    {RULE_SUBNORMALS, SUBNORMALS_NORMALISED, 2, false, 0x3c000010},
    {RULE_SUBNORMALS, SUBNORMALS_FLUSHED, 2, false, 0x32800000},
    /* 65.5 + 2^-10 - 2^-23, less 64; less 128; and just under 64. */
    {RULE_CARRY, CARRY_LOST, 1, false, 0x3fc01fff},
    {RULE_CARRY, CARRY_WRAPS, 1, false, 0xc279ff00},
    {RULE_CARRY, CARRY_SATURATES, 1, false, 0x427fffff},
    {RULE_CARRY, CARRY_LOST, 1, true, 0xbfc01fff},
    {RULE_CARRY, CARRY_WRAPS, 1, true, 0x4279ff00},
    {RULE_CARRY, CARRY_SATURATES, 1, true, 0xc27fffff},
};

START_TEST(each_alternative_gives_its_own_result)
{
    profile row = *profile_named("hopper-1");
    row.corners[alternatives[_i].rule] = alternatives[_i].alternative;
    int corner = alternatives[_i].corner;
    uint32_t sign = alternatives[_i].negated ? 0x80000000 : 0;
    uint16_t a[16];
    for (int i = 0; i < 16; i++)
        a[i] = corners[corner].a[i] ^ sign >> 16;
    float d = tensor_step(&row, a, corners[corner].b, 16, f32_from_bits(corners[corner].c ^ sign));
    ck_assert_uint_eq(f32_bits(d), alternatives[_i].d);
}
END_TEST

void add_tests(TCase *tests)
{
    if (shared_path("data/tensor-core"))
        tcase_add_loop_test(tests, the_step_matches_every_case_recorded_on_a_gpu, 0,
                            COUNT_OF(recordings));
    own_folder = getenv("VERBATIM_RECORDINGS");
    own_folder = own_folder ? own_folder : source_path("tests/kernels_invariant/recordings");
    own_recordings = list_folder(own_folder);
    if (own_recordings.n)
        tcase_add_loop_test(tests, the_step_matches_the_projects_own_recordings, 0,
                            (int)own_recordings.n);
    else
        printf("skipped: the project's own recordings from a GPU, since there are none\n");
    fflush(stdout);
    tcase_add_loop_test(tests, the_step_follows_the_corner_rules, 0, COUNT_OF(corners));
    tcase_add_loop_test(tests, each_alternative_gives_its_own_result, 0, COUNT_OF(alternatives));
}
