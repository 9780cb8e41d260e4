/* Answering a check's items on an engine in this process. It sets every due item's
 * `answer` and `first_diff`, or its `error`; what is returned is only what stops the whole run. */
#pragma once

#include "replay/golden/check.h"
#include "service/manifest.h"

/* Recorded tokens go through as proposals, so only what differs from them is generated.
 * `changed_only` skips items whose job, model, profile and executable are as recorded. */
status golden_run_local(golden_check *c, const loaded_model *m, container_image container,
                        bool changed_only, diag *err);

/* Before that: completes the engine's configuration, for the items that are listed. */
void golden_configure_local(const golden_check *c, engine_config *config);
