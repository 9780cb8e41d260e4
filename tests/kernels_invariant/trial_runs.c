#include "tests/kernels_invariant/trial_runs.h"

#include "kernels_invariant/reference/reference.h"
#include "tests/kernels_invariant/transcript.h"
#include "tests/support/support.h"

const trial *trial_named(const char *kernel)
{
    const trial *which = trials;
    while (!strstr(which->kernel, kernel))
        ck_assert(++which < trials + n_trials);
    return which;
}

static buf transcript_on(trial_subject on, const trial *which, int number)
{
    diag err;
    buf transcript = {0};
    trial_record record = {0};
    assert_ok(trial_run(which, number, on, &record, &err));
    transcript_add(&transcript, &record);
    trial_record_free(&record);
    return transcript;
}

buf transcript_of(kernel_table *t, const trial *which, int number, dtype weights)
{
    return transcript_on(trial_subject_of(t, weights), which, number);
}

buf reference_transcript(const kernel_table *t, const trial *which, int number, dtype weights)
{
    diag err;
    kernel_table *reference;
    device *cpu = cpu_device_new(1);
    assert_ok(reference_kernels.open(t->profile, cpu, &t->limits, &reference, &err));
    buf transcript = transcript_of(reference, which, number, weights);
    reference->close(reference);
    device_close(cpu);
    return transcript;
}

bool same_transcript(const kernel_table *t, buf got, buf want)
{
    (void)t;
    return span_equal(buf_span(&got), buf_span(&want));
}

void assert_serves_shapes_in_turn(kernel_table *t, transcript_test *agrees)
{
    static const head_shape shapes[] = {
        {3, 1, 64}, {2, 2, 128}, {6, 3, 42}, {4, 4, 64}, {6, 1, 128}};
    static const struct {
        const char *trial;
        int number;
    } cases[] = {{"attention", 2}, {"a given scale", 0}};
    diag err;
    int served = 0;
    for (size_t i = 0; i < COUNT_OF(cases) * COUNT_OF(shapes); i++) {
        head_shape shape = shapes[i % COUNT_OF(shapes)];
        if (t->check_shape && t->check_shape(t, shape, &err) != OK)
            continue;
        const trial *which = trial_named(cases[i / COUNT_OF(shapes)].trial);
        int number = cases[i / COUNT_OF(shapes)].number;
        kernel_table exact = {.profile = t->profile, .limits = t->limits};
        exact.limits.heads = shape.heads;
        exact.limits.kv_heads = shape.kv_heads;
        exact.limits.head_dim = shape.head_dim;
        buf got =
            transcript_on((trial_subject){t, DTYPE_BF16, shape, .codes = NULL}, which, number);
        buf want = reference_transcript(&exact, which, number, DTYPE_BF16);
        ck_assert_msg(agrees(t, got, want), "%s, %s: %d and %d heads of %d", t->profile->name,
                      which->kernel, shape.heads, shape.kv_heads, shape.head_dim);
        buf_free(&got);
        buf_free(&want);
        served++;
    }
    ck_assert_int_ge(served, 8);
}

kernel_limits limits_for_shapes_in_turn(void)
{
    kernel_limits limits = trial_limits(128, 3, 32);
    limits.kv_heads = limits.heads;
    return limits;
}
