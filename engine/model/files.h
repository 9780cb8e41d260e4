/* The files that make up a model, and the digest that names it.
 *
 * They are config.json and tokenizer.json; generation_config.json, tokenizer_config.json and
 * chat_template.jinja where present; the extra files of folder.h where they change something; its
 * pooling files where the model pools; and model.safetensors, or else its index and the weight
 * files that the index names. A file that differs from a list, or is missing, is ERR_UNAVAILABLE.
 */
#pragma once

#include <jansson.h>

#include "base/diag.h"
#include "base/hash.h"
#include "base/mem.h"

enum { MODEL_MAX_FILES = 1024, MODEL_MAX_NAME = 200 };

typedef struct {
    char name[MODEL_MAX_NAME + 1]; /* within the model's folder */
    digest sha256;
} model_file;

/* Sorted by name. All zeros is empty; release with vec_free. */
typedef VEC(model_file) model_files;

/* `report` runs on the calling thread, often, with the bytes of one file: `done` ends at `total`.
 * `action` is a word such as "downloading". `note`, which may be NULL, has a line for the user. */
typedef struct {
    void (*report)(void *user, const char *action, const char *file, uint64_t done, uint64_t total);
    void *user;
    void (*note)(void *user, const char *text);
} model_progress;

/* in-toto's dirHash: the SHA-256 of what `sha256sum` prints for the files. */
digest model_files_digest(const model_files *files);

/* The digest of a base under an adapter: the same, of a folder with the files "adapter" and "base"
 * that have those digests. */
digest adapted_digest(digest base, digest adapter);

/* As a JSON object, {"config.json":"HEX",...}, in the manner of base/json_write.h. */
void model_files_write(buf *out, const char *key, const model_files *files);
/* Reads that object. Anything else, or a name that no model uses, is ERR_BAD_INPUT. */
status model_files_read(const json_t *object, model_files *out, diag *err);

/* Whether `folder` holds exactly these bytes under these names. Weights are read last. */
MUST_CHECK status model_files_verify(const char *folder, const model_files *files, diag *err);
