/* Running steps again on this machine. Each one's recorded answer is proposed, and the engine
 * generates on only from the first token that differs. One engine is open at a time. */
#pragma once

#include "app/eval/whatif/step.h"
#include "engine/schedule/engine.h"
#include "service/model_search.h"

typedef struct local_runner local_runner;

/* Borrows all three, and notes in `change` the digest of each model that it loads. */
local_runner *local_runner_new(whatif_change *change, const engine_config *config,
                               const model_places *places);
void local_runner_free(local_runner *l); /* accepts NULL */

/* Runs or skips each of steps[n]. It fails only where the user's model or flags are at fault. */
status local_run(local_runner *l, whatif_step *const *steps, size_t n, batch_watcher watcher,
                 diag *err);

/* The report's `engine`: its counters, over every engine so far. The caller owns it. */
json_t *local_counters(const local_runner *l);
