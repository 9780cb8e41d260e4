/* From a config.json to its family and its architecture. */
#pragma once

#include "engine/model/families/family.h"

/* What the engine would not run as transformers does is ERR_BAD_MODEL, and is named. */
status config_resolve(const json_t *config, const model_family **f, arch *out, diag *err);

/* Whether it describes a BERT encoder, which config_resolve refuses and engine/encoder runs. */
bool config_is_encoder(const json_t *config);
/* The same, of a folder's config.json; false if that cannot be read. */
bool config_names_encoder(const char *folder);
