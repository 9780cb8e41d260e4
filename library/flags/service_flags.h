/* The flags that open a service, shared by every command that answers requests. */
#pragma once

#include "library/flags/flags.h"
#include "service/known_models.h"
#include "service/service.h"

/* --model and --policies. */
extern const flag model_flags[];
/* --served-model-name. */
extern const flag model_name_flags[];
/* Both of those lists, for a server, which may have several models. */
extern const flag several_models_flags[];
/* --lora-modules. */
extern const flag adapter_flags[];
/* --chat-template. */
extern const flag template_flags[];
/* --signing-key, --model-archive, --container-digest and their like; they go with store_flags. */
extern const flag recorder_flags[];
/* --max-request-memory. */
extern const flag memory_flags[];

/* --max-model-len, --max-tokens, --default-seed and --template-date, for what answers other
 * programs. */
extern const flag serving_flags[];

/* Sets what `serving_flags` name in `config`. */
status serving_from_args(const args *a, service_config *config, diag *err);

/* Opens a service from the model's, the store's, the recorder's and the engine's flags. `config`
 * brings what serving_from_args sets, `progress`, and KEEP_EVERY_MODEL for a server. Bad flags and
 * a bad policy file are reported before any loading. */
status service_from_args(const args *a, service_config config, service **out, diag *err);

/* The source that --chat-template gives, which the caller frees; or NULL. */
status chat_template_from_args(const args *a, char **out, diag *err);

/* --container-digest, else VERBATIM_CONTAINER_DIGEST. The result borrows from `a`. */
status container_from_args(const args *a, container_image *out, diag *err);

/* --model-archive, else VERBATIM_MODEL_ARCHIVE, else NULL. */
const char *model_archive_from_args(const args *a);
