/* One object of RoPE's settings in a config, as rope_scaling and rope_parameters are. */
#pragma once

#include "engine/model/families/family.h"

/* `settings` may be NULL, and r->theta is its default. Scaling may raise the positions. */
status rope_settings_read(const json_t *config, const json_t *settings, int32_t *positions,
                          rope_spec *r, diag *err);

/* Whether YaRN's attention_factor is to be a ratio, of `mscale` and `mscale_all_dim`. The caller
 * works that out, or refuses it. */
bool rope_settings_have_ratio(const json_t *settings, const rope_spec *r);
status rope_settings_refuse_ratio(const json_t *settings, const rope_spec *r, diag *err);
