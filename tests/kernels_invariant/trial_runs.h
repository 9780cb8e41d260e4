/* Running the self-test's trials from a test. */
#pragma once

#include "engine/forward/trials/trials.h"

/* The trial whose name holds `kernel`. */
const trial *trial_named(const char *kernel);

/* One case's results from `t`, or from the reference with its profile and shape. The caller frees
 * them. */
buf transcript_of(kernel_table *t, const trial *which, int number, dtype weights);
buf reference_transcript(const kernel_table *t, const trial *which, int number, dtype weights);
