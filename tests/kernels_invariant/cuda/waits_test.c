/* The shim would notice a missing barrier: leaving out any one line that waits makes a comparison
 * with the reference fail. */
#include <glob.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernels_invariant/cuda/check_codes.h"
#include "tests/kernels_invariant/cuda/shim_table.h"
#include "tests/support/support.h"

static cuda_table *tensor, *wide, *widest, *portable;

static bool variant_matches(int index)
{
    const matmul_variant *v = &matmul_variants[index];
    matmul_case c = {.outputs = 3 * v->weight_rows, .rows = 3, .inputs = 2 * v->inputs_in_flight};
    kernel_finding f = check_variant(tensor, v, c);
    return finding_passed(&f);
}

static bool coded_variant_matches(int index)
{
    const matmul_variant *v = &coded_variants[index];
    matmul_case c = {.outputs = 3 * v->weight_rows, .rows = 3, .inputs = 2 * v->inputs_in_flight};
    c.format = checked_format(0, c.inputs);
    kernel_finding f = check_variant(tensor, v, c);
    return finding_passed(&f);
}

static bool norm_matches(int number)
{
    return case_matches(&tensor->base, trial_named("norm"), number, DTYPE_BF16);
}

static bool product_matches(int inputs)
{
    return long_product_matches(&portable->base, inputs);
}

static bool attention_matches(int number)
{
    return case_matches(&tensor->base, trial_named("attention"), number, DTYPE_BF16);
}

static bool wide_attention_matches(int number)
{
    return case_matches(&wide->base, trial_named("gated"), number, DTYPE_BF16);
}

static bool attention_in_pieces_matches(int number)
{
    return case_matches(&widest->base, trial_named("normed v"), number, DTYPE_BF16);
}

static bool delta_net_matches(int number)
{
    return case_matches(&portable->base, trial_named("delta_net"), number, DTYPE_BF16);
}

static bool experts_match(int number)
{
    return case_matches(&tensor->base, trial_named("experts and mix"), number, DTYPE_BF16);
}

static bool adapters_match(int number)
{
    return case_matches(&tensor->base, trial_named("adapt"), number, DTYPE_BF16);
}

static bool logits_match(int number)
{
    return case_matches(&portable->base, trial_named("logprobs"), number, DTYPE_BF16);
}

/* Whether the comparison fails, or the kernel crashes, in either order of warps. */
static bool fails_without(int wait, bool (*matches)(int), int argument)
{
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        close(STDERR_FILENO);
        shim.dropped_wait = wait;
        bool same = matches(argument);
        shim.reversed = !shim.reversed;
        _exit(same && matches(argument) ? 0 : 1);
    }
    int result;
    ck_assert_int_eq(waitpid(child, &result, 0), child);
    return result != 0;
}

/* Tries each wait that this comparison is the first to reach. */
static void drop_new_waits(bool (*matches)(int), int argument)
{
    int first = shim_seen.n_waits;
    ck_assert(matches(argument));
    for (int i = first; i < shim_seen.n_waits; i++)
        ck_assert_msg(fails_without(i, matches, argument), "nothing needs the wait at %s:%d",
                      shim_seen.waits[i].file, shim_seen.waits[i].line);
}

static int lines_reached(void)
{
    int count = 0;
    for (int i = 0; i < shim_seen.n_waits; i++) {
        bool repeated = false;
        for (int j = 0; j < i; j++)
            repeated |= shim_seen.waits[j].line == shim_seen.waits[i].line &&
                        strcmp(shim_seen.waits[j].file, shim_seen.waits[i].file) == 0;
        count += !repeated;
    }
    return count;
}

static int lines_written(void)
{
    static const char *const calls[] = {" __syncthreads()", " copy_wait<", " cluster_sync();",
                                        " wgmma_wait<", "!barrier_passed("};
    glob_t files;
    int count = 0;
    ck_assert_int_eq(glob(source_path("kernels_invariant/cuda/*.cu*"), 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char line[256];
        FILE *file = fopen(files.gl_pathv[i], "r");
        ck_assert_ptr_nonnull(file);
        while (fgets(line, sizeof line, file))
            for (size_t j = 0; j < COUNT_OF(calls); j++)
                count += strstr(line, calls[j]) != NULL;
        fclose(file);
    }
    globfree(&files);
    return count;
}

START_TEST(deleting_any_barrier_or_wait_makes_a_comparison_fail)
{
    tensor = open_table(90, "hopper-1", trial_limits(64, 2, 32));
    wide = open_table(90, "hopper-1", trial_limits(256, 1, 32));
    widest = open_table(90, "hopper-1", trial_limits(512, 1, 32));
    portable = open_table(90, "portable-1", trial_limits(64, 2, 2500));
    shim_seen.n_waits = 0;
    for (int i = 0; i < (int)n_matmul_variants; i++)
        drop_new_waits(variant_matches, i);
    for (int i = 0; i < (int)n_coded_variants; i++)
        drop_new_waits(coded_variant_matches, i);
    drop_new_waits(norm_matches, 0);
    drop_new_waits(experts_match, 2);
    drop_new_waits(product_matches, 2100);
    drop_new_waits(attention_matches, 2);
    drop_new_waits(wide_attention_matches, 0);
    drop_new_waits(attention_in_pieces_matches, 0);
    drop_new_waits(delta_net_matches, 1);
    drop_new_waits(adapters_match, 1);
    drop_new_waits(logits_match, 2);
    ck_assert_int_eq(lines_reached(), lines_written());
    printf("%d waits on %d lines, each of them needed\n", shim_seen.n_waits, lines_written());
    close_with_device(tensor);
    close_with_device(wide);
    close_with_device(widest);
    close_with_device(portable);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, deleting_any_barrier_or_wait_makes_a_comparison_fail);
}
