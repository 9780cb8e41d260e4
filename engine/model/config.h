/* From a config.json to its family and its architecture. */
#pragma once

#include "engine/model/families/family.h"
#include "engine/model/quantisation.h"

/* What the engine would not run as transformers does is ERR_BAD_MODEL, and is named. A vector is
 * pooled by the mean, until pooling_files.h says otherwise. */
status config_resolve(const json_t *config, const model_family **f, arch *out, diag *err);

/* The text model's settings: `text_config` in a model with a vision tower, and otherwise all. */
const json_t *config_of_text(const json_t *config);

/* As quantisation_read, from either of those places. */
status config_quantisation(const json_t *config, quantisation *out, diag *err);
