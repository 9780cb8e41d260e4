/* Answering a roster's items on an engine in this process. It sets every due item's
 * `answer` and `first_diff`, or its `error`; what is returned is only what stops the whole run. */
#pragma once

#include "replay/golden/roster.h"
#include "service/manifest.h"

/* Both run on the calling thread. */
typedef struct {
    void (*on_estimate)(size_t cases, size_t tokens, double seconds); /* if it is long */
    void (*on_progress)(const char *unit, uint64_t done, uint64_t total);
} golden_watcher;

typedef struct {
    const loaded_model *model;
    container_image container;
    bool changed_only; /* skips items whose job, model, profile and executable are as recorded */
} golden_engine;

/* Recorded tokens go through as proposals, so only what differs from them is generated. The caller
 * owns *runtime, a runtime_note. */
status golden_run_local(golden_roster *roster, const golden_engine *local,
                        const golden_watcher *watcher, json_t **runtime, diag *err);

/* Work that should end sooner gets no estimate. */
enum { GOLDEN_LONG_SECONDS = 5 };
