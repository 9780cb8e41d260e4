/* What sentence-transformers' files say of a model that pools: how it pools, and how texts are put
 * to it. What that library would do and Verbatim would not is ERR_BAD_MODEL, and is named. */
#pragma once

#include "engine/model/folder.h"
#include "engine/model/model.h"

/* The files that were read before, which are borrowed. */
typedef struct {
    const json_t *config, *tokenizer_config;
    bool has_chat_template;
} earlier_files;

/* `a` is what config_resolve gave, and pools; this sets how. It lists the files that it reads. Free
 * `usage`, which starts as zeros, even after a failure. */
status pooling_files_read(model_folder *f, const earlier_files *earlier, arch *a,
                          pooling_usage *usage, diag *err);
void pooling_usage_free(pooling_usage *usage); /* the contents */
