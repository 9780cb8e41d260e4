/* The flags that open a pipeline, shared by every command that answers requests. */
#pragma once

#include "app/cli/flags.h"
#include "pipeline/run/pipeline.h"

/* --model and --policies. */
extern const flag model_flags[];
/* --signing-key, --model-archive and --container-digest; they go with selection.h's store_flags. */
extern const flag recorder_flags[];

/* Opens a pipeline from those flags and the engine's, downloading the model if need be. `config`
 * brings what the command sets itself (model_name, max_tokens, engine.max_context); with no
 * `recorded`, nothing is signed. Bad flags and a bad policy file are reported before any loading.
 */
status pipeline_from_args(const args *a, pipeline_config config, bool recorded, pipeline **out,
                          diag *err);

/* --container-digest, else VERBATIM_CONTAINER_DIGEST. The result borrows from `a`. */
status container_from_args(const args *a, container_image *out, diag *err);

/* --model-archive, else VERBATIM_MODEL_ARCHIVE, else NULL. */
const char *model_archive_from_args(const args *a);

/* The folder of a model that the user named, with progress on stderr. The caller frees it. */
status model_folder_from_name(const char *name, char **folder, diag *err);
