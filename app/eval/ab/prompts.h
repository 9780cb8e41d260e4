/* Where an experiment's prompts come from. Each call adds to the design. */
#pragma once

#include "app/eval/ab/workload.h"
#include "replay/selection.h"

/* The published experiment's prompt, if `text` is NULL. */
status ab_add_control(ab_design *d, const char *text, const api_dialect *dialect, diag *err);

/* The first `limit` requests of a file; and of the completed receipts that are selected. */
status ab_add_input(ab_design *d, const char *path, size_t limit, diag *err);
status ab_add_traffic(ab_design *d, selection *receipts, size_t limit, diag *err);
