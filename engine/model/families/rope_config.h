/* RoPE's settings in a config.json. */
#pragma once

#include "engine/job/arch.h"
#include "engine/model/config_values.h"

/* `r` starts with the family's default theta. Scaling may raise *positions. */
status rope_read(const json_t *config, int32_t *positions, rope_spec *r, diag *err);
