/* Where a model's digest may already be written down, which lets a cached snapshot run while the
 * hub cannot say that it is whole (service/hub/hub.h). */
#pragma once

#include "request/policy/policy_file.h"
#include "service/hub/hub.h"

/* Borrowed; each may be NULL. */
typedef struct {
    const char *store;           /* its folder, which need not exist */
    const policy_file *policies; /* by the digests that they require */
    const json_t *golden_cases;  /* a golden file's answers, by case and policy */
} known_models;

/* hub_resolve, with `known` as the witness. It may be NULL. */
status known_models_resolve(const known_models *known, const char *name,
                            const model_progress *progress, char **folder, diag *err);
