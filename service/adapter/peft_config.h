/* adapter_config.json, read as PEFT reads it. A refusal is ERR_BAD_MODEL, and names the key. */
#pragma once

#include "base/json_read.h"

enum { PEFT_MAX_PATTERNS = 4096 }; /* in each of rank_pattern and alpha_pattern */

/* Refuses all but plain LoRA, and any option that is switched on and is not known to be harmless.
 */
status peft_config_check(const json_t *config, diag *err);

typedef enum { NOT_TARGETED, TARGETED, PERHAPS_TARGETED } peft_targeting;

typedef struct {
    char *path; /* as "model.layers.0.mlp.up_proj" */
    int32_t layer;

    /* What the config says of it. It is PERHAPS_TARGETED under a regex that cannot be read here. */
    peft_targeting targeting;
    int32_t rank;
    float scale;
} peft_module;

/* Fills in the last three members of each. */
status peft_config_apply(const json_t *config, peft_module *modules, size_t n, diag *err);
