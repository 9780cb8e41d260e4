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

buf transcript_of(kernel_table *t, const trial *which, int number, dtype weights)
{
    diag err;
    buf transcript = {0};
    trial_record record = {0};
    assert_ok(trial_run(which, number, t, weights, &record, &err));
    transcript_add(&transcript, &record);
    trial_record_free(&record);
    return transcript;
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
