/* Progress on stderr, for any command: a bar on a terminal, and elsewhere an occasional line.
 * Work that ends quickly shows nothing. One thread at a time may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "library/flags/service_flags.h"
#include "service/hub/hub.h"

typedef enum { PROGRESS_ITEMS, PROGRESS_BYTES } progress_unit;

/* All zeros is ready for use. */
typedef struct {
    double started, shown_at; /* clock_seconds; `started` is 0 between tasks */
    uint64_t first_done;
    bool shown;
} progress;

/* Cheap enough to call for every item. A `total` of 0 is unknown. Reaching `total` ends the task,
 * and the next call starts another. */
void progress_update(progress *p, const char *label, progress_unit unit, uint64_t done,
                     uint64_t total);

/* Wipes the bar, so that other output can take its line. Call it when a task stops early, too. */
void progress_clear(progress *p);

/* Shows downloads and copies through `p`. */
model_progress progress_of_model(progress *p);

/* known_models_resolve, with progress on stderr. */
status model_folder_from_name(const char *name, const known_models *known, char **folder,
                              diag *err);

/* That, for -m in a command that keeps no store of its own: the user's counts as known too. */
status model_folder_from_args(const args *a, known_models known, char **folder, diag *err);

/* service_from_args, with progress on stderr. */
status service_from_command(const args *a, service_config config, service **out, diag *err);
