/* What makes transformers or vLLM run a folder as another model than its architecture describes.
 * Each function gives ERR_BAD_MODEL, and names the key or the file.
 *
 * A replay asks none of them: a receipt says what ran, whatever is refused since. */
#pragma once

#include "engine/model/families/family.h"
#include "engine/model/folder.h"

/* `a` is what config_resolve made of `config`. */
status unsupported_in_config(const json_t *config, const model_family *f, const arch *a, diag *err);

status unsupported_in_tokenizer_config(const json_t *config, diag *err);

/* An adapter among a whole model's files. */
status unsupported_in_folder(const model_folder *f, diag *err);

/* An algorithm that hf_quant_config.json names. That file does not become one of the model's. */
status unsupported_in_modelopt_file(const model_folder *f, diag *err);

/* Mistral's own files, in place of the usual ones. `has` says what a folder or a repository holds.
 */
status unsupported_in_listing(bool (*has)(const void *self, const char *name), const void *self,
                              const char *label, diag *err);
