/* A family turns a config.json into blocks, by transformers' rules and with its defaults, and names
 * their tensors. Nothing after it knows the family. */
#pragma once

#include "engine/job/arch.h"
#include "engine/model/config_values.h"

typedef enum {
    STORED_MODULE, /* before ".weight" or ".bias", or the endings of codes */
    STORED_ALONE,  /* the whole name of plain values */
    STORED_EACH,   /* a module for each expert, whose number stands for the # */
    STORED_FUSED,  /* the whole name of [experts][rows][columns] */
    /* A module of the layer before, which for the head is the last. The first layer has the
     * table's "embedding.norm" in its place. */
    STORED_EARLIER,
    STORED_AGAIN, /* the module of the tensor before, which has the same rows */
    /* All experts in one, where a gate's rows alternate with its up's. The name is that of plain
     * [experts][columns][rows], and "_blocks", "_scales" and "_bias" may follow it. */
    STORED_WOVEN,
} stored_form;

/* Tensors that follow one another under one stored name are its rows, in that order. A name that a
 * table lists several times may be stored in any one of those ways. */
typedef struct {
    const char *name;   /* as a block declares it; NULL ends a table */
    const char *stored; /* for a block's, after "model.layers.N."; "model." stands for the root */
    stored_form form;
} tensor_name;

typedef struct {
    /* The class that generates, or an encoder's that fills masks. The others are named after it. */
    const char *model_type, *class_name;
    status (*read)(const json_t *config, arch *out, diag *err);
    const tensor_name *names; /* those that differ from the usual; or NULL */
    /* Of a model that holds this one beside a vision tower; or NULL. It has the settings under
     * `text_config`, and the tensors under a root of their own. */
    const char *outer_type, *outer_class;
    /* If that may hold several families: the model_type of a `text_config` that names none. */
    const char *usual_inner_type;
    bool only_generates; /* none of its classes that pool is supported */
    const char *own_key; /* one that it reads, and that is refused in other families; or NULL */
    const char *encoder_root; /* what an encoder has for "model."; NULL for a decoder */
} model_family;

extern const model_family llama_family, mistral_family, mixtral_family, qwen2_family, qwen3_family,
    qwen3_moe_family, qwen3_5_family, qwen3_5_moe_family, smollm3_family, granite_family,
    phi3_family, gemma3_family, gemma4_family, gemma4_unified_family, gpt_oss_family,
    ministral3_family, bert_family, roberta_family, xlm_roberta_family;
