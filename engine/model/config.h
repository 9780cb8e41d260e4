/* From a config.json to an architecture, by transformers' rules and with its defaults. */
#pragma once

#include <jansson.h>

#include "engine/job/arch.h"

/* What the engine would not run as transformers does is ERR_BAD_MODEL, and is named. */
status config_resolve(const json_t *config, arch *out, diag *err);
