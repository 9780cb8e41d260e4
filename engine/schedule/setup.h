/* From a configuration to a scheduler that is ready to run: defaults, sizes and memory. */
#pragma once

#include "engine/schedule/scheduler.h"

/* `s` starts zeroed. Close it also after a failure. */
status scheduler_open(scheduler *s, const arch *a, const weight_source *weights, const backend *b,
                      const engine_config *config, diag *err);
/* Once, before the first request. */
void scheduler_set_vocab(scheduler *s, const vocab *v);
void scheduler_close(scheduler *s);
