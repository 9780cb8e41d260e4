/* Whether a snapshot in the cache is the whole model.
 *
 * Other tools fetch only the files that they are asked for, so one that a snapshot lacks may still
 * be the model's. It is absent only if the cache has huggingface_hub's record of that:
 *
 *   models--ORG--NAME/.no_exist/COMMIT/FILE   empty, for a file that the commit does not have
 *   models--ORG--NAME/trees/COMMIT.json       every file that it does have */
#pragma once

#include "service/hub/cache.h"

typedef enum {
    SNAPSHOT_NONE,    /* it lacks a file that every model needs, or there is none */
    SNAPSHOT_LACKING, /* it lacks `file`, which the commit is known to have */
    SNAPSHOT_UNSURE,  /* it lacks `file`, and nothing says whether the commit has one */
    SNAPSHOT_WHOLE,
} snapshot_state;

typedef struct {
    snapshot_state state;
    char commit[COMMIT_DIGITS + 1];
    const char *file; /* a literal */
} snapshot;

/* Of the commit that the revision last stood for. */
snapshot snapshot_examine(const cached_repo *repo);

/* The caller frees it. */
char *snapshot_folder(const cached_repo *repo, const char *commit);

/* The files that a model may do without, one for each `index` from 0; NULL past the last. */
const char *snapshot_optional_file(size_t index);

/* Whether a model reads that optional file, given its tokenizer_config.json in `folder`. */
bool snapshot_wants(const char *folder, const char *name);

/* Records that the commit has no such file. A cache that cannot be written is left as it is. */
void snapshot_note_absent(const cached_repo *repo, const char *commit, const char *name);

/* The model's digest. It reads no weights whose blob's name gives their SHA-256. */
status snapshot_digest(const char *folder, const model_progress *progress, digest *out, diag *err);
