/* Uploading the models that archived receipts need: each once, whichever store comes first. */
#pragma once

#include "audit/archive/uploader.h"

/* They are taken from the store, from `model_archive` unless that is NULL, or from where they were
 * run. One that is in none of those is passed over, and is named in *missing unless all its
 * receipts are erased. Timed rounds then look for it only once an hour. Adds to *files those that
 * it uploaded. */
status upload_models(uploader *u, const char *model_archive, uint64_t *files, diag *missing,
                     diag *err);
