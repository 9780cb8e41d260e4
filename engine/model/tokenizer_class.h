/* The class that transformers' AutoTokenizer gives a model, as far as it changes the reading of
 * tokenizer_config.json. A generic class takes tokenizer.json as it is. The others bring default
 * names for special tokens, and read the keys about a leading space. Those of encoders also put
 * their own steps in the place of the file's. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/diag.h"

typedef enum {
    CLASS_GENERIC,
    CLASS_LLAMA,
    CLASS_QWEN2,
    CLASS_GPT2,
    CLASS_BERT,
    CLASS_ROBERTA,
    CLASS_XLM_ROBERTA,
} tokenizer_class;

/* From config.json, tokenizer_config.json and tokenizer.json. */
tokenizer_class tokenizer_class_of(const json_t *model_config, const json_t *config,
                                   const json_t *tokenizer);

/* How the class spells "bos_token" and the like where no file does; or NULL. */
const char *tokenizer_class_default(tokenizer_class kind, const char *name);

/* Whether the model is given the type ids of a pair, which model_input_names decides. */
bool tokenizer_class_gives_types(tokenizer_class kind, const json_t *config);

/* Changes the steps of `tokenizer` where add_prefix_space, legacy or fix_mistral_regex ask for
 * others than it has. One that cannot be honoured is ERR_BAD_MODEL, and changes nothing. */
status tokenizer_class_apply(const json_t *model_config, const json_t *config, json_t *tokenizer,
                             diag *err);
