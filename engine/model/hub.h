/* From a model's name to its folder, through the standard Hugging Face cache.
 *
 * A name is a folder, or else `org/name[@revision]`. The environment gives HF_HUB_CACHE, HF_HOME,
 * HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE. Several processes may pull one model at once. A model
 * that cannot be had is ERR_UNAVAILABLE. The caller frees each `folder`. */
#pragma once

#include <stdint.h>

#include "engine/model/files.h"

/* Uses the network only if the cache lacks the model. `progress` may be NULL. */
status hub_resolve(const char *name, const model_progress *progress, char **folder, diag *err);

/* Asks the hub for the revision's present commit, checks each cached file against the hub's
 * digest, and downloads what is missing or damaged, resuming where an earlier try ended. Where the
 * hub is out of reach, a cached model is checked against the digests that name its blobs.
 * Bytes that differ from their digest, and cannot be replaced, are ERR_CHECK_FAILED. */
status hub_pull(const char *name, const model_progress *progress, char **folder, diag *err);

/* Searches every snapshot in the cache for these files. It reads no weights whose blob's name
 * gives their digest, so give the same files to model_begin, whose model checks them. */
status hub_find(const model_files *files, char **folder, diag *err);
