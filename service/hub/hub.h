/* From a model's name to its folder, through the standard Hugging Face cache.
 *
 * A name is a folder, or else `org/name[@revision]`. The environment is read as huggingface_hub
 * reads it (hub_env.h). Several processes may pull one model at once. A model
 * that cannot be had is ERR_UNAVAILABLE. The caller frees each `folder`. */
#pragma once

#include <stdint.h>

#include "engine/model/files.h"

/* Says whether something that the user relies on already names the model "sha256:HEX". */
typedef struct {
    bool (*names)(const void *user, const char *label);
    const void *user;
} hub_witness;

/* With no `witness`, it uses the network only if the cache lacks a file that every model needs.
 * That suits a caller that knows which files it wants, as a replay does, or that signs nothing.
 *
 * A caller that answers in the model's name gives one. Where the cache cannot show that a snapshot
 * is whole (snapshot.h), the hub is then asked about that commit; if it cannot be, the snapshot is
 * used only if `witness` names it. `progress` may be NULL. */
status hub_resolve(const char *name, const model_progress *progress, const hub_witness *witness,
                   char **folder, diag *err);

/* Asks the hub for the revision's present commit, checks each cached file against the hub's
 * digest, and downloads what is missing or damaged, resuming where an earlier try ended. Where the
 * hub is out of reach, a cached model is checked against the digests that name its blobs.
 * Bytes that differ from their digest, and cannot be replaced, are ERR_CHECK_FAILED. */
status hub_pull(const char *name, const model_progress *progress, char **folder, diag *err);

/* Searches every snapshot in the cache for these files. It reads no weights whose blob's name
 * gives their digest, so give the same files to model_begin, whose model checks them. */
status hub_find(const model_files *files, char **folder, diag *err);
