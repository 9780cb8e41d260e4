/* The models that a store keeps: in models/, a folder for each, named by its digest in hex.
 * Whoever opens a writer for a model may fill its folder, and only expiry removes one. */
#pragma once

#include "audit/store/chore.h"

/* Removes each model that no running writer has, and no request with content names. In a dry run it
 * only counts them, as if the receipts in the object `gone` had been erased. Requests up to the
 * `seq` `expired` are read last, since few of them have content. */
status kept_models_drop_unneeded(chore *c, int64_t expired, const json_t *gone, diag *err);
