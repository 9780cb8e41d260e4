/* Reading a model's folder: which files count, and the digest of each one that is read. */
#pragma once

#include <stdint.h>

#include "engine/model/files.h"

#define FILE_CONFIG "config.json"
#define FILE_GENERATION "generation_config.json"
#define FILE_TOKENIZER "tokenizer.json"
#define FILE_TOKENIZER_CONFIG "tokenizer_config.json"
#define FILE_TEMPLATE "chat_template.jinja"
#define FILE_WEIGHTS "model.safetensors"
#define FILE_INDEX "model.safetensors.index.json"
#define FILE_ADDED_TOKENS "added_tokens.json"
#define FILE_ADAPTER "adapter_config.json"
#define FILE_ADAPTER_WEIGHTS "adapter_model.safetensors"
#define FILE_MODELOPT "hf_quant_config.json"
#define FOLDER_TEMPLATES "additional_chat_templates"
#define FOLDER_POOLING "1_Pooling"
#define FOLDER_NORMALIZE "2_Normalize"

/* The files that count only where they change something. */
typedef enum {
    EXTRA_ADDED_TOKENS,
    EXTRA_SPECIAL_TOKENS,
    EXTRA_PROCESSOR_TEMPLATE,
    EXTRA_DEFAULT_TEMPLATE, /* from here on, in FOLDER_TEMPLATES */
    EXTRA_TOOL_TEMPLATE,
    N_EXTRA_FILES,
} extra_file;
extern const char *const extra_files[N_EXTRA_FILES];

static inline bool is_template_file(extra_file which)
{
    return which >= EXTRA_DEFAULT_TEMPLATE;
}

/* sentence-transformers' files, which count only in a model that pools, and only with the first. */
typedef enum {
    POOLING_MODULES,
    POOLING_MODEL,
    POOLING_TRANSFORMER,
    POOLING_MODE,
    POOLING_NORMALIZE,
    N_POOLING_FILES,
} pooling_file;
extern const char *const pooling_files[N_POOLING_FILES];

/* A file's name without its folder. */
const char *last_name(const char *name);

/* Not hidden, with no folder in it, and nothing that a URL or sha256sum would escape. */
bool is_plain_name(span name);
bool is_weights_name(const char *name);
/* One of the names above, or the plain name of a weight file. */
bool is_model_file_name(const char *name);

/* The entry for `name`, added in its place if need be. */
model_file *files_add(model_files *files, const char *name);
void files_remove(model_files *files, const char *name);

/* Borrows `path` and `files`. */
typedef struct {
    const char *path;
    model_files *files;
    /* Whether `files` is settled: then those files alone count, and each must match. Otherwise it
     * gains the files that are read. */
    bool settled;
    const model_progress *progress; /* of hashing; or NULL */
} model_folder;

/* ERR_UNAVAILABLE unless the folder exists. */
status folder_check(const model_folder *f, diag *err);

bool folder_has(const model_folder *f, const char *name);

/* Whether it has an adapter's config, and no whole model's weights. */
bool folder_is_adapter(const char *path);

/* Opens a regular file for reading. Refuses a link that leaves the folder
 * (docs/reference/limits.md). */
status folder_open(const model_folder *f, const char *name, int *fd, uint64_t *size, diag *err);

/* Takes note of the digest that a file turned out to have. */
MUST_CHECK status folder_record(model_folder *f, const char *name, digest found, diag *err);

/* Each reads a whole file that is not weights, and records its digest. */
status folder_read(model_folder *f, const char *name, buf *out, diag *err);
status folder_read_json(model_folder *f, const char *name, size_t flags, json_t **object,
                        diag *err);

/* The second half of folder_read_json, for what folder_read gave. It uses only the folder's path.
 */
status folder_parse_json(const model_folder *f, const char *name, span text, size_t flags,
                         json_t **object, diag *err);

/* Adds the names of the weights' files to the list, from their index if they have one. */
status folder_add_weights(model_folder *f, diag *err);

/* Adds the names of the model's or the adapter's files, but for the extra ones, to a list that is
 * not settled. */
status folder_list(model_folder *f, diag *err);

/* Reads a file in pieces and records its digest. */
MUST_CHECK status folder_hash(model_folder *f, const char *name, diag *err);
/* The same, from the open `fd`. It writes the bytes to `copy` too, unless that is -1. */
MUST_CHECK status folder_hash_open(model_folder *f, const char *name, int fd, uint64_t size,
                                   int copy, diag *err);

/* Calls folder_hash for each listed file that is weights, or for each that is not. */
MUST_CHECK status folder_hash_all(model_folder *f, bool weights, diag *err);

/* Reads exactly n bytes at `offset` of the open file `name`. */
status folder_read_at(const model_folder *f, const char *name, int fd, uint64_t offset, void *out,
                      size_t n, diag *err);

/* Puts the file's path before the message in `err`, and makes it ERR_BAD_MODEL. */
status folder_blame(const model_folder *f, const char *name, diag *err);
