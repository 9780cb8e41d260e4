/* From a model's name to its folders. A name is one that service/hub/hub.h takes, of a whole model
 * or of an adapter, whose config names its base; or it is two of them, as BASE+ADAPTER. */
#pragma once

#include "service/known_models.h"

typedef struct {
    char *folder;  /* of the whole model, or of the base */
    char *adapter; /* its folder, or NULL */
    /* For a receipt's model, the files of each that count; else NULL. Borrowed. */
    const model_files *listed, *adapter_listed;
} model_location;

model_location model_location_copy(const model_location *at);
void model_location_free(model_location *at); /* its strings */

/* Borrowed; all zeros is hub_resolve with no witness. */
typedef struct {
    const known_models *known;
    const model_progress *progress;
    bool pulls;       /* as hub_pull does */
    const char *base; /* a folder, for any adapter that is named alone */
} model_lookup;

/* Failure leaves `out` empty. */
status model_locate(const char *name, const model_lookup *how, model_location *out, diag *err);

/* The same, but an adapter that is named alone gets no `folder`. The second finds that. */
status model_locate_named(const char *name, const model_lookup *how, model_location *out,
                          diag *err);
status model_locate_base(const model_lookup *how, model_location *at, diag *err);

/* Hashes its files, for the digest that receipts would give it. */
status model_location_digest(const model_location *at, digest *out, diag *err);
