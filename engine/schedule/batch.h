/* Running jobs that arrive together, and waiting for them all. */
#pragma once

#include "engine/schedule/engine.h"

/* Sets each submission's `on_done` and `user`, and fills outcomes[n], which the caller frees. If
 * the engine would refuse any job, none runs. */
status engine_run_batch(engine *e, submission *batch, size_t n, outcome *outcomes, diag *err);
