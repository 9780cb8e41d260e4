/* A family turns a config.json into blocks, by transformers' rules and with its defaults, and names
 * their tensors. Nothing after it knows the family. */
#pragma once

#include "engine/job/arch.h"
#include "engine/model/config_values.h"

/* Tensors that follow one another under one stored name are its rows, in that order. */
typedef struct {
    const char *name;   /* as a block declares it; NULL ends a table */
    const char *stored; /* before ".weight" or ".bias"; for a block's, after "model.layers.N." */
} tensor_name;

typedef struct {
    const char *model_type, *class_name;
    status (*read)(const json_t *config, arch *out, diag *err);
    const tensor_name *names; /* those that differ from Llama's; or NULL */
} model_family;

extern const tensor_name llama_names[];
extern const model_family llama_family, mistral_family, qwen2_family, qwen3_family, smollm3_family,
    granite_family, phi3_family;
