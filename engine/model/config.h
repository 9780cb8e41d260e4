/* From a config.json to an architecture, by transformers' rules and with its defaults. */
#pragma once

#include <jansson.h>

#include "engine/job/arch.h"

/* What the engine would not run as transformers does is ERR_BAD_MODEL, and is named. */
status config_resolve(const json_t *config, arch *out, diag *err);

/* Whether it describes a BERT encoder, which config_resolve refuses and engine/encoder runs. */
bool config_is_encoder(const json_t *config);
/* The same, of a folder's config.json; false if that cannot be read. */
bool config_names_encoder(const char *folder);

/* The member `key`, which must be there: a whole number from 0, or any number. */
status config_require_size(const json_t *object, const char *key, int32_t *out, diag *err);
status config_require_real(const json_t *object, const char *key, double *out, diag *err);
