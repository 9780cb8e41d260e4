/* What a model's files say about generating: its end tokens, and its default settings. */
#pragma once

#include "engine/model/model.h"

/* Adds the `eos_token_id` of a config.json or a generation_config.json to m->eos. */
status generation_add_eos(model *m, const json_t *config, diag *err);

/* Adds the id of m->tokenizer_config's `eos_token`, if m->tokenizer has that token. */
status generation_add_tokenizer_eos(model *m, diag *err);

/* Fills m->sampling_defaults and m->generation from a generation_config.json, or from the
 * config.json of a model that has none. Call it after generation_add_eos. In a model that a receipt
 * lists, nothing is refused: what cannot be honoured is passed over. */
status generation_read_defaults(model *m, const json_t *config, diag *err);
