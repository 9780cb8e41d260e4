/* Progress on stderr, for any command: a bar on a terminal, and elsewhere an occasional line.
 * Work that ends quickly shows nothing. There is one bar, and one thread at a time may call. */
#pragma once

#include "library/flags/service_flags.h"
#include "service/hub/hub.h"

/* Cheap enough to call for every item. A `total` of 0 is unknown. Reaching `total` ends the task,
 * and the next call starts another. */
void progress_update(const char *label, uint64_t done, uint64_t total);
void progress_clear(void); /* wipes the bar, so that other output can take its line */
void progress_end(void);   /* for a task that may have stopped early */

/* Says how long some work should take. `noun` is singular. */
void progress_estimate(size_t count, const char *noun, size_t tokens, double seconds);

extern const model_progress progress_of_models; /* shows downloads and copies */

/* model_locate, with progress on stderr. */
status model_from_name(const char *name, const known_models *known, model_location *out, diag *err);

/* That, for -m in a command that keeps no store of its own: the user's counts as known too. */
status model_from_args(const args *a, known_models known, model_location *out, diag *err);

/* service_from_args, with progress on stderr. */
status service_from_command(const args *a, service_config config, service **out, diag *err);
