/* Running the self-test's trials from a test. */
#pragma once

#include "engine/forward/trials/trials.h"

/* The trial whose name holds `kernel`. */
const trial *trial_named(const char *kernel);

/* One case's results from `t`, or from the reference with its profile and shape. The caller frees
 * them. */
buf transcript_of(kernel_table *t, const trial *which, int number, dtype weights);
buf reference_transcript(const kernel_table *t, const trial *which, int number, dtype weights);

typedef bool transcript_test(const kernel_table *t, buf got, buf want);
transcript_test same_transcript;

/* Runs attention on one table with several head shapes, and compares each with a reference that
 * was opened for that shape alone. `t` has the limits below. */
void assert_serves_shapes_in_turn(kernel_table *t, transcript_test *agrees);
kernel_limits limits_for_shapes_in_turn(void);
