/* Writing the receipts of a selection as a bundle. */
#pragma once

#include "engine/model/files.h"
#include "replay/selection.h"

typedef struct {
    const char *folder;             /* new; it appears only whole */
    const char *const *checkpoints; /* files, from each of which the bundle proves consistency */
    size_t n_checkpoints;
    bool with_model;
    const char *model, *model_archive; /* where the user says that models are; or NULL */
    const model_progress *progress;
} export_options;

typedef struct {
    size_t all, events;
} export_counts;

/* ERR_BAD_INPUT if it selects nothing. */
status selection_export(selection *s, const export_options *o, export_counts *counts, diag *err);
